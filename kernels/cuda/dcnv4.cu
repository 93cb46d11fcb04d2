// Deformable convolution v4, forward. value is [N, H, W, G * D], and the output [N, Ho, Wo, G * D].
//
// offset_mask is [N, Ho, Wo, pitch]. With K points, group g owns 3 K channels: K pairs (dx, dy), then K
// weights. The rest is padding. Points go column by column; remove_center drops the middle one.
// A point counts only if -1 < x < W and -1 < y < H. It is sampled bilinearly, with zeros outside the
// image; a corner inside is read even at weight 0. The sum is in fp32, and is rounded once.
// For int8 it is first multiplied by `gain`, the value's scale over the output's.
//
// A thread takes kWidth channels of one group at one output pixel. kWidth divides D.
#include "common.cuh"

struct Axis {
  int size, out_size, kernel, stride, pad, dilation;

  __device__ __forceinline__ float coordinate(int out, int tap, float offset, float scale) const {
    const int centre = dilation * (kernel - 1) / 2;
    return (float(centre - pad + out * stride) - centre * scale) + (tap * dilation + offset) * scale;
  }
};

__device__ __forceinline__ float to_float(signed char value) { return value; }
template <>
__device__ __forceinline__ signed char from_float(float value) { return saturate_int8(value); }

template <class T, class Offset, int kWidth>
__global__ void dcnv4(i64 threads, const T* __restrict__ value, const Offset* __restrict__ offset_mask,
                      T* __restrict__ out, Axis rows, Axis columns, int groups, int group_channels, int pitch,
                      bool remove_center, float offset_scale, float gain) {
  i64 index = thread_index();
  if (index >= threads) return;
  T* target = out + index * kWidth;
  const i64 channels = i64(groups) * group_channels;
  const int channel = split(index, channels / kWidth) * kWidth;
  const int points = rows.kernel * columns.kernel - remove_center;
  const Offset* offsets = offset_mask + index * pitch + channel / group_channels * 3 * points;
  const Offset* weights = offsets + 2 * points;
  const int out_x = split(index, columns.out_size), out_y = split(index, rows.out_size);
  const T* image = value + index * rows.size * columns.size * channels + channel;

  float sums[kWidth] = {};
  for (int i = 0; i < columns.kernel; ++i) {
    for (int j = 0; j < rows.kernel; ++j) {
      if (remove_center && i == columns.kernel / 2 && j == rows.kernel / 2) continue;
      const float x = columns.coordinate(out_x, i, to_float(offsets[0]), offset_scale);
      const float y = rows.coordinate(out_y, j, to_float(offsets[1]), offset_scale);
      const float weight = to_float(*weights);
      offsets += 2, ++weights;
      if (!(x > -1 && x < columns.size && y > -1 && y < rows.size)) continue;  // a NaN is outside too

      const int left = __float2int_rd(x), top = __float2int_rd(y);
      const float right_share = x - left, bottom_share = y - top;
#pragma unroll
      for (int corner = 0; corner < 4; ++corner) {
        const int column = left + corner % 2, row = top + corner / 2;
        if (column < 0 || column >= columns.size || row < 0 || row >= rows.size) continue;
        const float share = (corner % 2 ? right_share : 1 - right_share) * (corner / 2 ? bottom_share : 1 - bottom_share);
        const Pack<T, kWidth> pixel = load_unaligned<kWidth>(image + (i64(row) * columns.size + column) * channels);
#pragma unroll
        for (int c = 0; c < kWidth; ++c) sums[c] = fmaf(weight * share, to_float(pixel.at[c]), sums[c]);
      }
    }
  }
  Pack<T, kWidth> result;
#pragma unroll
  for (int c = 0; c < kWidth; ++c) result.at[c] = from_float<T>(sums[c] * gain);
  store(target, result);
}
