// Deformable convolution v4, forward. value is [N, H, W, G * D], and the output [N, Ho, Wo, G * D].
//
// offset_mask is [N, Ho, Wo, pitch]. With K points, group g owns 3 K channels: K pairs (dx, dy), then K
// weights. The rest is padding. Points go column by column; remove_center drops the middle one.
// A point counts only if -1 < x < W and -1 < y < H. It is sampled bilinearly, with zeros outside the
// image; a corner inside is read even at weight 0. The sum is in fp32, and is rounded once.
// For int8 it is first multiplied by `gain`, the value's scale over the output's.
//
// A thread takes kWidth channels of one group at one output pixel. kWidth divides D, and value is aligned to it.
// Index holds an offset within one image.
#include "common.cuh"

struct Axis {
  int size, out_size, kernel, stride, pad, dilation;

  __device__ __forceinline__ float coordinate(int out, int tap, float offset, float scale) const {
    const int centre = dilation * (kernel - 1) / 2;
    return (float(centre - pad + out * stride) - centre * scale) + (tap * dilation + offset) * scale;
  }
};

__device__ __forceinline__ float to_float(signed char value) { return value; }
template <class T, int kWidth>
__device__ __forceinline__ float channel_of(const Words<T, kWidth>& pixel, int c) {
  return to_float(bit_cast<Pack<T, kWidth>>(pixel).at[c]);
}
// A conversion instruction is several times slower than placing value + 128 in the low byte of 2^23.
__device__ __forceinline__ float channel_of(const Words<signed char, 16>& pixel, int c) {
  const unsigned word = bit_cast<Pack<unsigned, 4>>(pixel).at[c / 4] ^ 0x80808080;
  return __uint_as_float(__byte_perm(word, 0x4B000000, 0x7650 + c % 4)) - (0x1p23f + 128);
}
template <>
__device__ __forceinline__ signed char from_float(float value) { return saturate_int8(value); }

template <class T, class Offset, int kWidth, class Index>
__global__ void dcnv4(i64 threads, const T* __restrict__ value, const Offset* __restrict__ offset_mask,
                      T* __restrict__ out, Axis rows, Axis columns, int groups, int group_channels, int pitch,
                      bool remove_center, float offset_scale, float gain) {
  i64 index = thread_index();
  if (index >= threads) return;
  T* target = out + index * kWidth;
  const int channels = groups * group_channels, channel = split(index, channels / kWidth) * kWidth;
  const int points = rows.kernel * columns.kernel - remove_center;
  const Offset* offsets = offset_mask + index * pitch + channel / group_channels * 3 * points;
  const Offset* weights = offsets + 2 * points;
  const int out_x = split(index, columns.out_size), out_y = split(index, rows.out_size);
  const Index line = Index(columns.size) * channels;
  const T* image = value + index * rows.size * line + channel;

  float sums[kWidth] = {};
  int i = 0, j = 0;  // the point's place in the window
  const auto advance = [&] { if (++j == rows.kernel) j = 0, ++i; };
  const int middle = remove_center ? columns.kernel / 2 * rows.kernel + rows.kernel / 2 : -1;
#pragma unroll 1
  for (int p = 0; p < points; ++p, advance()) {
    if (p == middle) advance();
    const float x = columns.coordinate(out_x, i, to_float(offsets[2 * p]), offset_scale);
    const float y = rows.coordinate(out_y, j, to_float(offsets[2 * p + 1]), offset_scale);
    const float weight = to_float(weights[p]);
    if (!(x > -1 && x < columns.size && y > -1 && y < rows.size)) continue;  // a NaN is outside too

    const int left = __float2int_rd(x), top = __float2int_rd(y);
    const float right_share = x - left, bottom_share = y - top;
    const Index first = top * line + Index(left) * channels;
    const bool has_column[] = {left >= 0, left + 1 < columns.size}, has_row[] = {top >= 0, top + 1 < rows.size};
    Words<T, kWidth> pixels[4] = {};  // all four loads are under way before one is used
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      if (has_column[corner % 2] && has_row[corner / 2])
        pixels[corner].load(image + (first + corner / 2 * line + corner % 2 * channels));
    }
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      const float share = (corner % 2 ? right_share : 1 - right_share) * (corner / 2 ? bottom_share : 1 - bottom_share);
      const float factor = has_column[corner % 2] && has_row[corner / 2] ? weight * share : 0;  // never Inf * 0
#pragma unroll
      for (int c = 0; c < kWidth; ++c) sums[c] = fmaf(factor, channel_of(pixels[corner], c), sums[c]);
    }
  }
  Pack<T, kWidth> result;
#pragma unroll
  for (int c = 0; c < kWidth; ++c) result.at[c] = from_float<T>(sums[c] * gain);
  store(target, result);
}
