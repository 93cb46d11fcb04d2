// Rotates q [T, Hq, D] and k [T, Hk, D] in place. Each adjacent pair (x, y) becomes
// (x c - y s, x s + y c) in fp32, rounded once. Row positions[t] of the cache holds token t's
// D / 2 cosines, then its sines. A head is contiguous; tokens and heads have any strides.
//
// A thread takes kPairs pairs of kHeads heads, which share their angles. It loads them all before it uses any.
#include "common.cuh"

template <class T, int kPairs, int kHeads, bool kAligned>
__global__ void rope(i64 threads, T* q, T* k, const float* __restrict__ cache, const i64* __restrict__ positions,
                     i64 q_heads, i64 k_heads, i64 size, i64 q_token_stride, i64 q_head_stride, i64 k_token_stride,
                     i64 k_head_stride) {
  i64 token = thread_index();
  if (token >= threads) return;
  const i64 pair = split(token, size / 2 / kPairs) * kPairs, head = split(token, (q_heads + k_heads) / kHeads) * kHeads;
  T* first = 2 * pair + (head < q_heads ? q + token * q_token_stride + head * q_head_stride
                                        : k + token * k_token_stride + (head - q_heads) * k_head_stride);
  const i64 step = head < q_heads ? q_head_stride : k_head_stride;
  const float* angles = cache + positions[token] * size + pair;

  Pack<T, 2 * kPairs> packs[kHeads];
#pragma unroll
  for (int h = 0; h < kHeads; ++h) packs[h] = load<2 * kPairs, kAligned>(first + h * step);
  const Pack<float, kPairs> c = load<kPairs, kAligned>(angles), s = load<kPairs, kAligned>(angles + size / 2);
#pragma unroll
  for (int h = 0; h < kHeads; ++h) {
    Pack<T, 2 * kPairs> pack = packs[h];
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const float x = to_float(pack.at[2 * i]), y = to_float(pack.at[2 * i + 1]);
      pack.at[2 * i] = from_float<T>(fmaf(x, c.at[i], -(y * s.at[i])));
      pack.at[2 * i + 1] = from_float<T>(fmaf(x, s.at[i], y * c.at[i]));
    }
    store<kAligned>(first + h * step, pack);
  }
}
