// y = saturate_int8(round(half(half(half(x) * half(scale)) + half(offset)))), as Ascend's AscendQuant.
// Every step is in fp16, for fp32 input too. NaN and Inf are outside the contract.
//
// A thread takes 16 elements. x may start anywhere; y is aligned to 16 bytes.
#include "common.cuh"

constexpr int kWidth = 16;

__device__ __forceinline__ signed char quantize(float x, __half scale, __half offset) {
  // The _rn forms are never contracted into an FMA, which would skip a rounding.
  return saturate_int8(__half2float(__hadd_rn(__hmul_rn(__float2half_rn(x), scale), offset)));
}

template <class T>
__global__ void affine_quantize(i64 threads, const T* __restrict__ x, signed char* __restrict__ y, i64 size,
                                float scale, float offset) {
  const __half half_scale = __float2half_rn(scale), half_offset = __float2half_rn(offset);
  const i64 first = thread_index() * kWidth;
  if (first + kWidth > size) {
    for (i64 i = first; i < size; ++i) y[i] = quantize(to_float(x[i]), half_scale, half_offset);
    return;
  }
  const Pack<T, kWidth> in = is_aligned(x, 16) ? load<kWidth>(x + first) : load<kWidth, false>(x + first);
  Pack<signed char, kWidth> out;
#pragma unroll
  for (int i = 0; i < kWidth; ++i) out.at[i] = quantize(to_float(in.at[i]), half_scale, half_offset);
  store(y + first, out);
}
