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

// kSize neighbouring elements, moved by one access.
template <class T, int kSize>
struct alignas(sizeof(T) * kSize < 16 ? sizeof(T) * kSize : 16) Pack {
  T at[kSize];
};

template <int kSize, class T>
__device__ __forceinline__ Pack<T, kSize> load(const T* address) {
  return *reinterpret_cast<const Pack<T, kSize>*>(address);
}

template <int kSize, class T>
__device__ __forceinline__ void store(T* address, const Pack<T, kSize>& pack) {
  *reinterpret_cast<Pack<T, kSize>*>(address) = pack;
}

// The same from any address, an element at a time if need be.
template <int kSize, class T>
__device__ __forceinline__ Pack<T, kSize> load_unaligned(const T* address) {
  if (is_aligned(address, alignof(Pack<T, kSize>))) return load<kSize>(address);
  Pack<T, kSize> pack;
#pragma unroll
  for (int i = 0; i < kSize; ++i) pack.at[i] = address[i];
  return pack;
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
