// y = 2x, in right and wrong ways.

__device__ int position() { return blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void plain(const float* x, float* y, int n) {
  if (position() < n) y[position()] = 2 * x[position()];
}

__global__ void wild(const float* x, float* y, int n) { y[(1ll << 44) + position()] = x[0]; }

__global__ void writes_past_end(const float* x, float* y, int n) {
  if (position() < n) y[position()] = 2 * x[position()];
  if (position() == 0) y[n] = 1;
}

__global__ void writes_before_start(const float* x, float* y, int n) {
  if (position() < n) y[position()] = 2 * x[position()];
  if (position() == 0) y[-1] = 1;
}

// What it writes out of bounds is what it read there: poison onto poison.
__global__ void copies_past_end(const float* x, float* y, int n) {
  if (position() < n) y[position()] = 2 * x[position()];
  if (position() == 0) y[n] = x[n];
}

__global__ void adds_past_end(const float* x, float* y, int n) {
  if (position() < n) y[position()] = 2 * x[position()];
  if (position() == 0) atomicAdd(y + n, x[0]);
}

__global__ void discards_read_past_end(const float* x, float* y, int n) {
  const float value = static_cast<const volatile float*>(x)[min(position(), n)];
  if (position() < n) y[position()] = 2 * value;
}

// fminf swallows a NaN and a huge value alike.
__global__ void uses_read_before_start(const float* x, float* y, int n) {
  if (position() < n) y[position()] = fminf(2 * x[position()], position() ? 1e9f : x[-1]);
}

__global__ void skips_last(const float* x, float* y, int n) {
  if (position() < n - 1) y[position()] = 2 * x[position()];
}

__global__ void accumulates(const float* x, float* y, int n) {
  if (position() < n) y[position()] += 2 * x[position()];
}

__global__ void overwrites_input(float* x, float* y, int n) {
  if (position() < n) y[position()] = 2 * x[position()];
  if (position() == 40) x[40] = 0;
}

__global__ void loads_vectors(const float* x, float* y, int n) {
  if (4 * position() >= n) return;
  const float4 v = reinterpret_cast<const float4*>(x)[position()];
  reinterpret_cast<float4*>(y)[position()] = make_float4(2 * v.x, 2 * v.y, 2 * v.z, 2 * v.w);
}

// The first warp fills shared memory for the second. It dawdles, so that a GPU loses the race too.
template <bool kBarrier>
__global__ void staged(const float* x, float* y, int n) {
  __shared__ float tile[64];
  if (threadIdx.x < 32) {
    for (volatile int spin = 0; spin < 2000;) spin = spin + 1;
    for (int i = threadIdx.x; i < 64; i += 32) tile[i] = x[min(int(blockIdx.x) * 64 + i, n - 1)];
  }
  if (kBarrier) __syncthreads();
  if (position() < n) y[position()] = 2 * tile[threadIdx.x];
}

__global__ void wrong_mask(const float* x, float* y, int n) {
  __syncwarp(0xFFFF);
  if (position() < n) y[position()] = 2 * x[position()];
}
