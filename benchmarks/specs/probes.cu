__global__ void twice(const float* x, float* y, long long shift) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  y[i + shift] = 2 * x[i];
}
