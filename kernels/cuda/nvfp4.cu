// BF16 [rows, 16 * blocks] to NVFP4: E2M1 codes, two to a byte, and an E4M3 scale for each 16 elements.
//
// With a = a block's amax and d = the global scale, in fp32: s = e4m3(a / (6 d)), saturating, and each
// code is e2m1(x / (s d)), or a zero where s is 0. Codes keep x's sign. NaN is outside the contract.
// Swizzled scales are padded with zeros to 128 rows and 4 columns.
//
// A thread takes one block, or one scale of the padding. x may start anywhere.
#include "common.cuh"

using Block = Pack<unsigned, 8>;  // two elements to a word

__device__ __forceinline__ Block load_block(const unsigned short* x) {
  return is_aligned(x, 16) ? bit_cast<Block>(load<16>(x)) : bit_cast<Block>(load<16, false>(x));
}

__device__ __forceinline__ float element(const Block& block, int i) {
  return __uint_as_float(i % 2 ? block.at[i / 2] & 0xFFFF0000 : block.at[i / 2] << 16);
}

__device__ __forceinline__ float amax(const Block& block) {
  float largest = 0;
#pragma unroll
  for (int i = 0; i < 16; ++i) largest = fmaxf(largest, fabsf(element(block, i)));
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

// The grid is 0, 0.5, 1, 1.5, 2, 3, 4, 6, so the code of a size below 7 is the least of three lines. Adding 2^23
// rounds each to a whole number, with ties to even, in the low bits.
__device__ __forceinline__ unsigned encode_e2m1(float size) {
  const float least = fminf(fmaf(size, 2, 0x1p23f), fminf(size + (0x1p23f + 2), fmaf(size, 0.5f, 0x1p23f + 4)));
  return __float_as_uint(least) - __float_as_uint(0x1p23f);
}

// The signs of eight elements, each in the top bit of its nibble.
__device__ __forceinline__ unsigned signs(const unsigned* words) {
  const unsigned a = __byte_perm(words[0], words[1], 0x7351), b = __byte_perm(words[2], words[3], 0x7351);
  return (__byte_perm(a, b, 0x5410) >> 4 & 0x08080808) | (__byte_perm(a, b, 0x7632) & 0x80808080);
}

// The codes of a block, given how to scale a size.
template <class Scale>
__device__ __forceinline__ Pack<unsigned, 2> encode(const Block& block, Scale scaled) {
  Pack<unsigned, 2> codes = {signs(block.at), signs(block.at + 4)};
#pragma unroll
  for (int i = 0; i < 16; ++i) codes.at[i / 8] += encode_e2m1(scaled(fabsf(element(block, i)))) << 4 * (i % 8);
  return codes;
}

// Raises *largest, which starts at 0, to the tensor's amax. The bits of positive floats are in order.
__global__ void nvfp4_amax(i64 threads, const unsigned short* __restrict__ x, i64 blocks, unsigned* largest) {
  float own = 0;
  for (i64 i = thread_index(); i < blocks; i += i64(gridDim.x) * blockDim.x)
    own = fmaxf(own, amax(load_block(x + 16 * i)));
  for (int flip = 16; flip; flip /= 2) own = fmaxf(own, __shfl_xor_sync(kAllLanes, own, flip));
  if (threadIdx.x % 32 == 0) atomicMax(largest, __float_as_uint(own));
}

// If tensor_amax is given, the global scale follows from it.
__global__ void nvfp4_quantize(i64 threads, const unsigned short* __restrict__ x, u8* __restrict__ codes,
                               u8* __restrict__ scales, i64 rows, i64 blocks, bool swizzled, float global_scale,
                               const float* __restrict__ tensor_amax) {
  i64 block = thread_index(), slot = block;
  if (block >= threads) return;
  if (swizzled) {
    const i64 tiles = (blocks + 3) >> 2, column = split(block, 4 * tiles), row = block;
    const unsigned inner = unsigned(row) % 32 * 16 + unsigned(row) % 128 / 32 * 4 + unsigned(column) % 4;
    slot = ((row >> 7) * tiles + (column >> 2)) * 512 + inner;
    block = row * blocks + column;
    if (row >= rows || column >= blocks) {
      scales[slot] = 0;
      return;
    }
  }
  const Block in = load_block(x + 16 * block);
  if (tensor_amax) global_scale = *tensor_amax > 0 ? *tensor_amax / 2688.0f : 1.0f;
  const float largest = amax(in);
  const unsigned scale = encode_e4m3(largest / (6.0f * global_scale));
  const float divisor = decode_e4m3(scale) * global_scale, inverse = 1 / divisor;

  // Sixteen divisions would take longer than the loads. A product, corrected once by its exact remainder,
  // gives the same code for every bf16 and divisor, as long as no step leaves fp32's range and none saturates.
  const auto quick = [=](float size) { return fmaf(fmaf(size * inverse, -divisor, size), inverse, size * inverse); };
  const auto plain = [=](float size) { return scale ? fminf(fmaxf(size / divisor, 0), 6) : 0; };  // NaN gives 0
  const bool in_range = divisor > 0x1p-60f && divisor < 0x1p60f && largest < 6.5f * divisor;
  store(reinterpret_cast<unsigned*>(codes + 8 * block), in_range ? encode(in, quick) : encode(in, plain));
  scales[slot] = scale;
}
