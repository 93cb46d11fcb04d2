// What the bundled kernels share.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

using i64 = long long;
using u8 = unsigned char;

constexpr unsigned kAllLanes = 0xFFFFFFFFu;

__device__ __forceinline__ float to_float(float value) { return value; }
__device__ __forceinline__ float to_float(__half value) { return __half2float(value); }
__device__ __forceinline__ float to_float(__nv_bfloat16 value) { return __bfloat162float(value); }

template <class T>
__device__ __forceinline__ T from_float(float value);
template <>
__device__ __forceinline__ float from_float(float value) { return value; }
template <>
__device__ __forceinline__ __half from_float(float value) { return __float2half_rn(value); }
template <>
__device__ __forceinline__ __nv_bfloat16 from_float(float value) { return __float2bfloat16_rn(value); }

__device__ __forceinline__ bool is_aligned(const void* address, unsigned bytes) {
  return reinterpret_cast<unsigned long long>(address) % bytes == 0;
}

// kSize neighbouring elements.
template <class T, int kSize>
struct Pack {
  T at[kSize];
};

// Whole words are moved, since the compiler splits a copy of a Pack into its elements.
template <int kBytes> struct Word { using type = uint4; };
template <> struct Word<8> { using type = uint2; };
template <> struct Word<4> { using type = unsigned; };
template <> struct Word<2> { using type = unsigned short; };
template <> struct Word<1> { using type = u8; };

// A Pack as words: the widest that fit if its address is a multiple of their size, else one for each element.
template <class T, int kSize, bool kAligned = true>
struct Words {
  using Unit = typename Word<sizeof(T) * (kAligned ? kSize : 1)>::type;
  static constexpr int kCount = sizeof(T) * kSize / sizeof(Unit);
  Unit at[kCount];

  __device__ __forceinline__ void load(const T* address) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) at[i] = reinterpret_cast<const Unit*>(address)[i];
  }
};

template <class To, class From>
__device__ __forceinline__ To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <int kSize, bool kAligned = true, class T>
__device__ __forceinline__ Pack<T, kSize> load(const T* address) {
  Words<T, kSize, kAligned> words;
  words.load(address);
  return bit_cast<Pack<T, kSize>>(words);
}

template <bool kAligned = true, int kSize, class T>
__device__ __forceinline__ void store(T* address, const Pack<T, kSize>& pack) {
  using Whole = Words<T, kSize, kAligned>;
  const Whole words = bit_cast<Whole>(pack);
#pragma unroll
  for (int i = 0; i < Whole::kCount; ++i) __stwb(reinterpret_cast<typename Whole::Unit*>(address) + i, words.at[i]);
}

// Grids are flat, since only x may pass 65535 blocks.
__device__ __forceinline__ i64 thread_index() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }

// Gives index % size, and leaves index / size. 32-bit division is several times quicker.
__device__ __forceinline__ i64 split(i64& index, i64 size) {
  const i64 whole = (index | size) >> 32 ? index / size : unsigned(index) / unsigned(size);
  const i64 rest = index - whole * size;
  index = whole;
  return rest;
}

__device__ __forceinline__ signed char saturate_int8(float value) {
  return __float2int_rn(fminf(fmaxf(value, -128.0f), 127.0f));
}
