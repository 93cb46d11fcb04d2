// y = 2x, in right and wrong ways.

__device__ int position() { return blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void plain(const float* x, float* y, int n) {
  if (position() < n) y[position()] = 2 * x[position()];
}

__global__ void wild(const float* x, float* y, int n) { y[(1ll << 44) + position()] = x[0]; }
