// BF16 [rows, 16 * blocks] to NVFP4: E2M1 codes, two to a byte, and an E4M3 scale for each 16 elements.
//
// With a = a block's amax and d = the global scale, in fp32: s = e4m3(a / (6 d)), saturating, and each
// code is e2m1(x / (s d)), or a zero where s is 0. Codes keep x's sign. NaN is outside the contract.
// Swizzled scales are padded with zeros to 128 rows and 4 columns.
//
// A thread takes one block, or one scale of the padding. x may start anywhere.
#include "common.cuh"

using Block = Pack<unsigned short, 16>;

__device__ __forceinline__ float magnitude(unsigned short bf16) { return __uint_as_float((bf16 & 0x7FFFu) << 16); }

__device__ __forceinline__ float amax(const Block& block) {
  float largest = 0;
#pragma unroll
  for (int i = 0; i < 16; ++i) largest = fmaxf(largest, magnitude(block.at[i]));
  return largest;
}

// Conversion instructions need sm_89 for E4M3 and sm_100 for E2M1, so both are done by hand.
__device__ __forceinline__ unsigned encode_e4m3(float size) {
  if (size < 0x1p-6f) return __float2int_rn(size * 0x1p9f);  // subnormals are steps of 2^-9
  const unsigned bits = __float_as_uint(fminf(size, 448.0f));
  return ((bits + 0x7FFFF + (bits >> 20 & 1)) >> 20) - (120 << 3);
}

__device__ __forceinline__ float decode_e4m3(unsigned code) {
  return code < 8 ? code * 0x1p-9f : __uint_as_float((code + (120 << 3)) << 20);
}

// The grid is 0, 0.5, 1, 1.5, 2, 3, 4, 6. A tie goes to the even code.
__device__ __forceinline__ unsigned encode_e2m1(float size) {
  return (size > 0.25f) + (size >= 0.75f) + (size > 1.25f) + (size >= 1.75f) + (size > 2.5f) + (size >= 3.5f) +
         (size > 5.0f);
}

// Raises *largest, which starts at 0, to the tensor's amax. The bits of positive floats are in order.
__global__ void nvfp4_amax(i64 threads, const unsigned short* __restrict__ x, i64 blocks, unsigned* largest) {
  float own = 0;
  for (i64 i = thread_index(); i < blocks; i += i64(gridDim.x) * blockDim.x)
    own = fmaxf(own, amax(load_unaligned<16>(x + 16 * i)));
  for (int flip = 16; flip; flip /= 2) own = fmaxf(own, __shfl_xor_sync(kAllLanes, own, flip));
  if (threadIdx.x % 32 == 0) atomicMax(largest, __float_as_uint(own));
}

// If tensor_amax is given, the global scale follows from it.
__global__ void nvfp4_quantize(i64 threads, const unsigned short* __restrict__ x, u8* __restrict__ codes,
                               u8* __restrict__ scales, i64 rows, i64 blocks, bool swizzled, float global_scale,
                               const float* __restrict__ tensor_amax) {
  i64 row = thread_index();
  if (row >= threads) return;
  const i64 tiles = (blocks + 3) / 4;
  const i64 column = split(row, swizzled ? 4 * tiles : blocks), block = row * blocks + column;
  const i64 slot = swizzled ? (row / 128 * tiles + column / 4) * 512 + row % 32 * 16 + row % 128 / 32 * 4 + column % 4
                            : block;
  if (row >= rows || column >= blocks) {
    scales[slot] = 0;
    return;
  }
  if (tensor_amax) global_scale = *tensor_amax > 0 ? *tensor_amax / 2688.0f : 1.0f;

  const Block in = load_unaligned<16>(x + 16 * block);
  const unsigned scale = encode_e4m3(amax(in) / (6.0f * global_scale));
  const float divisor = decode_e4m3(scale) * global_scale;
  Pack<unsigned, 2> out = {};
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    const unsigned code = scale ? encode_e2m1(magnitude(in.at[i]) / divisor) : 0;
    out.at[i / 8] |= (code | (in.at[i] >> 12 & 8)) << 4 * (i % 8);
  }
  store(reinterpret_cast<unsigned*>(codes + 8 * block), out);
  scales[slot] = scale;
}
