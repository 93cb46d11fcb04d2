// Pads an fp32 image [B, C, H, W] with zeros at the bottom and right, applies v * scale[c] + bias[c],
// and writes it as patches [B, grid_height * grid_width, C, patch, patch]. A pad cell is thus the bias.
//
// A thread writes kWidth neighbours in one row of a patch; kWidth divides the patch size.
// The image may start anywhere and have any width. The output is aligned to 16 bytes.
#include "common.cuh"

template <int kWidth>
__global__ void patchify(i64 threads, const float* __restrict__ image, const float* __restrict__ scale,
                         const float* __restrict__ bias, float* __restrict__ out, i64 channels, i64 height,
                         i64 width, i64 grid_height, i64 grid_width, i64 patch) {
  i64 index = thread_index();
  if (index >= threads) return;
  float* target = out + index * kWidth;
  const i64 inner_x = split(index, patch / kWidth) * kWidth, inner_y = split(index, patch);
  const i64 channel = split(index, channels);
  const i64 x = split(index, grid_width) * patch + inner_x, y = split(index, grid_height) * patch + inner_y;
  const i64 source = ((index * channels + channel) * height + y) * width + x;

  Pack<float, kWidth> pack = {};
  if (y < height && x + kWidth <= width) {
    pack = load_unaligned<kWidth>(image + source);
  } else if (y < height) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i)
      if (x + i < width) pack.at[i] = image[source + i];
  }
#pragma unroll
  for (int i = 0; i < kWidth; ++i) pack.at[i] = fmaf(pack.at[i], scale[channel], bias[channel]);
  store(target, pack);
}
