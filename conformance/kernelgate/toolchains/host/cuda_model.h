// The part of CUDA C++ that can be emulated. What is not here is a compile error, never a guess.
#pragma once

#include <math.h>
#include <stdio.h>

#include "entry.h"

#define KERNELGATE_PROLOGUE
#define __global__
#define __device__
#define __host__
#define __constant__
#define __shared__ thread_local
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

static const kernelgate::Index& threadIdx = kernelgate::position.thread;
static const kernelgate::Index& blockIdx = kernelgate::position.block;
static const kernelgate::Index& blockDim = kernelgate::position.block_size;
static const kernelgate::Index& gridDim = kernelgate::position.grid_size;
constexpr int warpSize = 32;

#define KERNELGATE_VECTORS(name, T)                             \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };            \
  struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; };      \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }    \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
KERNELGATE_VECTORS(char, signed char)
KERNELGATE_VECTORS(uchar, unsigned char)
KERNELGATE_VECTORS(short, short)
KERNELGATE_VECTORS(ushort, unsigned short)
KERNELGATE_VECTORS(int, int)
KERNELGATE_VECTORS(uint, unsigned)
KERNELGATE_VECTORS(float, float)

namespace kernelgate {

// A lane that did not take part has no defined value, so it reads as poison.
template <class T>
inline T shuffle(unsigned mask, T value, int source) {
  unsigned present;
  const unsigned long long* values = exchange(mask, bit_cast<unsigned long long>(value), &present);
  return bit_cast<T>(present >> source & 1 ? values[source] : ~0ull);
}

// A float becomes an integer as on a GPU: NaN gives 0, and the rest saturates.
inline int saturate(float whole) {
  return whole != whole ? 0 : whole >= 0x1p31f ? 0x7FFFFFFF : whole <= -0x1p31f ? -0x7FFFFFFF - 1 : int(whole);
}

}  // namespace kernelgate

// Barriers and warps.

inline void __syncthreads() { kernelgate::sync_block(); }
inline void __syncwarp(unsigned mask = ~0u) { kernelgate::shuffle(mask, 0, 0); }
inline void __threadfence() {}
[[noreturn]] inline void __trap() { kernelgate::fault("the kernel called __trap()"); }

template <class T>
inline T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return kernelgate::shuffle(mask, value, (kernelgate::lane() & -width) | (source & (width - 1)));
}

template <class T>
inline T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
  const int lane = kernelgate::lane(), source = lane ^ (flip & 31);
  return kernelgate::shuffle(mask, value, source <= (lane | (width - 1)) ? source : lane);
}

template <class T>
inline T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  const unsigned lane = kernelgate::lane();
  return kernelgate::shuffle(mask, value, lane % width + delta < unsigned(width) ? lane + delta : lane);
}

template <class T>
inline T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  const unsigned lane = kernelgate::lane();
  return kernelgate::shuffle(mask, value, lane % width >= delta ? lane - delta : lane);
}

inline unsigned __ballot_sync(unsigned mask, int vote) {
  unsigned present, votes = 0;
  const unsigned long long* values = kernelgate::exchange(mask, vote != 0, &present);
  for (int i = 0; i < 32; ++i) votes |= unsigned(values[i] & 1) << i;
  return votes & present;
}

// Memory. One thread runs at a time, so a plain update is atomic.

// Macros, so that a fault names the caller's line.
#define __ldg(...) (*(__VA_ARGS__))
#define __stwb(address, ...) void(*(address) = (__VA_ARGS__))

#define KERNELGATE_ATOMIC(name, T, result) \
  inline T name(T* address, T value) {     \
    const T old = *address;                \
    *address = result;                     \
    return old;                            \
  }
KERNELGATE_ATOMIC(atomicAdd, float, old + value)
KERNELGATE_ATOMIC(atomicAdd, int, unsigned(old) + value)
KERNELGATE_ATOMIC(atomicAdd, unsigned, old + value)
KERNELGATE_ATOMIC(atomicMax, int, old > value ? old : value)
KERNELGATE_ATOMIC(atomicMax, unsigned, old > value ? old : value)

// Arithmetic.

#define KERNELGATE_MIN_MAX(T)                      \
  inline T min(T a, T b) { return a < b ? a : b; } \
  inline T max(T a, T b) { return a > b ? a : b; }
KERNELGATE_MIN_MAX(int)
KERNELGATE_MIN_MAX(unsigned)
KERNELGATE_MIN_MAX(long)
KERNELGATE_MIN_MAX(unsigned long)
KERNELGATE_MIN_MAX(long long)
KERNELGATE_MIN_MAX(unsigned long long)
inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }

inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline float __int2float_rn(int value) { return float(value); }
inline int __float2int_rn(float value) { return kernelgate::saturate(rintf(value)); }
inline int __float2int_rz(float value) { return kernelgate::saturate(truncf(value)); }
inline int __float2int_rd(float value) { return kernelgate::saturate(floorf(value)); }
inline int __float_as_int(float value) { return kernelgate::bit_cast<int>(value); }
inline unsigned __float_as_uint(float value) { return kernelgate::bit_cast<unsigned>(value); }
inline float __int_as_float(int value) { return kernelgate::bit_cast<float>(value); }
inline float __uint_as_float(unsigned value) { return kernelgate::bit_cast<float>(value); }
inline int __popc(unsigned value) { return __builtin_popcount(value); }
inline int __clz(int value) { return value ? __builtin_clz(value) : 32; }

__forceinline__ unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return (1ull * high << 32 | low) >> (shift & 31);
}

__forceinline__ unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const unsigned long long bytes = 1ull * high << 32 | low;
  auto pick = [=](int i) { return unsigned(bytes >> (selector >> 4 * i & 7) * 8 & 0xFF) << 8 * i; };
  return pick(0) | pick(1) | pick(2) | pick(3);
}

__forceinline__ int __dp4a(int a, int b, int sum) {
  auto product = [=](int i) { return (signed char)(a >> 8 * i) * (signed char)(b >> 8 * i); };
  return unsigned(sum) + (product(0) + product(1) + product(2) + product(3));
}

__forceinline__ unsigned __dp4a(unsigned a, unsigned b, unsigned sum) {
  auto product = [=](int i) { return (a >> 8 * i & 0xFF) * (b >> 8 * i & 0xFF); };
  return sum + product(0) + product(1) + product(2) + product(3);
}
