// fp16 for emulation: conversions, and arithmetic by its rounded intrinsics.
#pragma once

#include "cuda_model.h"

struct __half {
  unsigned short bits;
};
using half = __half;

inline __half __ushort_as_half(unsigned short bits) { return {bits}; }
inline unsigned short __half_as_ushort(__half value) { return value.bits; }

inline float __half2float(__half value) {
  const unsigned sign = (value.bits & 0x8000u) << 16, rest = value.bits & 0x7FFFu;
  if (rest >= 0x7C00) return __uint_as_float(sign | 0x7F800000 | rest << 13);
  if (rest < 0x400) return __uint_as_float(sign | __float_as_uint(rest * 0x1p-24f));
  return __uint_as_float(sign | ((rest << 13) + (112u << 23)));
}

inline __half __float2half_rn(float value) {
  const unsigned sign = __float_as_uint(value) >> 16 & 0x8000, rest = __float_as_uint(value) & 0x7FFFFFFF;
  if (value != value) return {0x7FFF};
  if (fabsf(value) >= 65520.0f) return __ushort_as_half(sign | 0x7C00);
  if (fabsf(value) < 0x1p-14f) return __ushort_as_half(sign | unsigned(rintf(fabsf(value) * 0x1p24f)));
  return __ushort_as_half(sign | (rest - (112u << 23) + 0xFFF + (rest >> 13 & 1)) >> 13);
}

inline __half __float2half(float value) { return __float2half_rn(value); }

// fp32 has more than twice fp16's digits, so rounding through it gives the same result.
inline __half __hadd_rn(__half a, __half b) { return __float2half_rn(__half2float(a) + __half2float(b)); }
inline __half __hsub_rn(__half a, __half b) { return __float2half_rn(__half2float(a) - __half2float(b)); }
inline __half __hmul_rn(__half a, __half b) { return __float2half_rn(__half2float(a) * __half2float(b)); }
