// Between fp32 and the bits of fp16, to nearest with ties to even, on any host.
#pragma once

#include <math.h>

#include "entry.h"

namespace kernelgate {

inline float widen_fp16(unsigned short bits) {
  const unsigned sign = (bits & 0x8000u) << 16, rest = bits & 0x7FFFu;
  if (rest >= 0x7C00) return bit_cast<float>(sign | 0x7F800000 | rest << 13);
  if (rest < 0x400) return bit_cast<float>(sign | bit_cast<unsigned>(rest * 0x1p-24f));
  return bit_cast<float>(sign | ((rest << 13) + (112u << 23)));
}

inline unsigned short narrow_fp16(float value) {
  const unsigned sign = bit_cast<unsigned>(value) >> 16 & 0x8000, rest = bit_cast<unsigned>(value) & 0x7FFFFFFF;
  if (value != value) return 0x7FFF;
  if (fabsf(value) >= 65520.0f) return sign | 0x7C00;
  if (fabsf(value) < 0x1p-14f) return sign | unsigned(rintf(fabsf(value) * 0x1p24f));
  return sign | (rest - (112u << 23) + 0xFFF + (rest >> 13 & 1)) >> 13;
}

}  // namespace kernelgate
