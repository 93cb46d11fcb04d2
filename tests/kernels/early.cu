// y = x * w, for a launch that may start before the one ahead of it has ended. The flags say what it does before it waits.
__global__ void product(volatile float* x, volatile float* w, volatile float* y, int n, int reads_x, int reads_w,
                        int clears_y) {
  const int i = min(blockIdx.x * blockDim.x + threadIdx.x, n - 1);
  const bool is_own = i == blockIdx.x * blockDim.x + threadIdx.x;
  float a = reads_x ? x[i] : 0, b = reads_w ? w[i] : 0;
  if (clears_y && is_own) y[i] = 0;
  // Uses both values, so that their loads have ended before the wait.
  if (a + b != 12345.f) asm volatile("griddepcontrol.wait;" ::: "memory");
  if (!reads_x) a = x[i];
  if (!reads_w) b = w[i];
  if (is_own) y[i] = clears_y ? y[i] + a * b : a * b;
}
