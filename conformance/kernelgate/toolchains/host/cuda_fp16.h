// fp16 for emulation: conversions, and arithmetic by its rounded intrinsics.
#pragma once

#include "cuda_model.h"
#include "fp16.h"

struct __half {
  unsigned short bits;
};
using half = __half;

inline __half __ushort_as_half(unsigned short bits) { return {bits}; }
inline unsigned short __half_as_ushort(__half value) { return value.bits; }

inline float __half2float(__half value) { return kernelgate::widen_fp16(value.bits); }
inline __half __float2half_rn(float value) { return {kernelgate::narrow_fp16(value)}; }
inline __half __float2half(float value) { return __float2half_rn(value); }

// fp32 has more than twice fp16's digits, so rounding through it gives the same result.
inline __half __hadd_rn(__half a, __half b) { return __float2half_rn(__half2float(a) + __half2float(b)); }
inline __half __hsub_rn(__half a, __half b) { return __float2half_rn(__half2float(a) - __half2float(b)); }
inline __half __hmul_rn(__half a, __half b) { return __float2half_rn(__half2float(a) * __half2float(b)); }
