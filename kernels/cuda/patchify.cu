// Pads an fp32 image [B, C, H, W] with zeros at the bottom and right, applies v * scale[c] + bias[c],
// and writes it as patches [B, grid_height * grid_width, C, patch, patch]. A pad cell is thus the bias.
//
// A thread takes a square of kSide, which divides the patch size. Neighbouring threads follow the image's
// rows, so that loads coalesce though a row may start anywhere. The output is aligned to 16 bytes.
#include "common.cuh"

template <int kSide>
__global__ void patchify(i64 threads, const float* __restrict__ image, const float* __restrict__ scale,
                         const float* __restrict__ bias, float* __restrict__ out, i64 channels, i64 height,
                         i64 width, i64 grid_height, i64 grid_width, i64 patch) {
  i64 index = thread_index();
  if (index >= threads) return;
  const i64 inner_x = split(index, patch / kSide) * kSide, grid_x = split(index, grid_width);
  const i64 inner_y = split(index, patch / kSide) * kSide, grid_y = split(index, grid_height);
  const i64 x = grid_x * patch + inner_x, y = grid_y * patch + inner_y;
  const float* source = image + (index * height + y) * width + x;
  const i64 channel = split(index, channels), number = (index * grid_height + grid_y) * grid_width + grid_x;
  float* target = out + ((number * channels + channel) * patch + inner_y) * patch + inner_x;

  Pack<float, kSide> tile[kSide];
#pragma unroll
  for (int row = 0; row < kSide; ++row) {
#pragma unroll
    for (int i = 0; i < kSide; ++i) tile[row].at[i] = y + row < height && x + i < width ? source[row * width + i] : 0;
  }
#pragma unroll
  for (int row = 0; row < kSide; ++row) {
#pragma unroll
    for (int i = 0; i < kSide; ++i) tile[row].at[i] = fmaf(tile[row].at[i], scale[channel], bias[channel]);
    store(target + row * patch, tile[row]);
  }
}
