// total = x + residual, and y = total * scale * weight, where scale is 1 over the root mean square of a row of total.
// A thread takes a whole row or column. This is a subject for planted faults, and is not meant to be fast.
#include <cuda_bf16.h>

using bf16 = __nv_bfloat16;
using i64 = long long;

__device__ inline float wide(bf16 value) { return __bfloat162float(value); }
__device__ inline bf16 narrow(float value) { return __float2bfloat16_rn(value); }
__device__ inline i64 thread() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }

__global__ void forward(const bf16* x, const bf16* residual, const bf16* weight, bf16* y, bf16* total, float* sums,
                        float* scales, i64 rows, i64 n, float eps) {
  const i64 row = thread();
  if (row >= rows) return;
  float squares = 0;
  for (i64 at = row * n; at < (row + 1) * n; ++at) {
    sums[at] = wide(x[at]) + wide(residual[at]);
    total[at] = narrow(sums[at]);
    squares += sums[at] * sums[at];
  }
  const float scale = scales[row] = 1 / sqrtf(squares / n + eps);
  for (i64 i = 0; i < n; ++i) y[row * n + i] = narrow(sums[row * n + i] * scale * wide(weight[i]));
}

__global__ void of_inputs(const bf16* dy, const bf16* dtotal, const float* sums, const float* scales, const bf16* weight,
                          bf16* dx, i64 rows, i64 n) {
  const i64 row = thread();
  if (row >= rows) return;
  const float scale = scales[row];
  float dot = 0;
  for (i64 i = 0; i < n; ++i) dot += wide(dy[row * n + i]) * wide(weight[i]) * sums[row * n + i];
  const float through_norm = dot / n * scale * scale * scale;
  for (i64 column = 0; column < n; ++column) {
    const i64 at = row * n + column;
    dx[at] = narrow(wide(dy[at]) * wide(weight[column]) * scale - sums[at] * through_norm + wide(dtotal[at]));
  }
}

__global__ void of_weight(const bf16* dy, const float* sums, const float* scales, bf16* dweight, i64 rows, i64 n) {
  const i64 column = thread();
  if (column >= n) return;
  float sum = 0;
  for (i64 row = 0; row < rows; ++row) sum += wide(dy[row * n + column]) * sums[row * n + column] * scales[row];
  dweight[column] = narrow(sum);
}
