// The part of Ascend C that can be emulated, under the header name that pyasc's output includes.
// It models documented behaviour on the 910B. What is not here is a compile error, never a guess.
#pragma once

#include <type_traits>

#include "ascend_cache.h"
#include "ascend_core.h"
#include "fp16.h"

#define KERNELGATE_PROLOGUE kernelgate::ascend::core.begin(), kernelgate::ascend::lines.begin_core();
#define __global__
#define __aicore__
#define __gm__

struct half {
  unsigned short bits;
  half() = default;
  half(float value) : bits(kernelgate::narrow_fp16(value)) {}
  operator float() const { return kernelgate::widen_fp16(bits); }
};

enum pipe_t { PIPE_S, PIPE_V, PIPE_MTE2, PIPE_MTE3, PIPE_ALL };
inline void set_ffts_base_addr(uint64_t) {}

namespace AscendC {

namespace model = kernelgate::ascend;
using kernelgate::fault;

enum class TPosition { GM, VECIN, VECOUT, VECCALC };
enum class RoundMode { CAST_NONE, CAST_RINT };

inline int64_t GetBlockIdx() { return kernelgate::position.block.x; }
inline int64_t GetBlockNum() { return kernelgate::position.grid_size.x; }

// Tensors.

template <class T>
struct GlobalTensor {
  T* data = nullptr;
  void SetGlobalBuffer(T* address, uint64_t = 0) { data = address; }
  GlobalTensor operator[](uint64_t offset) const { return {data + offset}; }
  T GetValue(uint64_t index) const { return data[index]; }
  void SetValue(uint64_t index, T value) {
    model::lines.set(data + index);
    data[index] = value;
  }
};

// Writes reach memory at once here, so there is nothing to flush. Nor does a flush let running cores share a line.
enum class CacheLine { SINGLE_CACHE_LINE, ENTIRE_DATA_CACHE };
enum class DcciDst { CACHELINE_ALL, CACHELINE_OUT };

template <class T, CacheLine, DcciDst = DcciDst::CACHELINE_OUT>
void DataCacheCleanAndInvalid(GlobalTensor<T>) {}

template <class T>
struct LocalTensor : model::Handle {
  LocalTensor(Handle handle = {}) : Handle(handle) {}
  LocalTensor(TPosition, uint32_t address, uint32_t count) : Handle{model::core.at(address, count * sizeof(T))} {}
  LocalTensor operator[](uint32_t index) const { return Handle{buffer, generation, offset + index * sizeof(T)}; }
  T GetValue(uint32_t i) const { return kernelgate::parameter<T>((*this)[i].read("GetValue", model::kScalar, sizeof(T))); }
  void SetValue(uint32_t i, T value) { memcpy((*this)[i].write("SetValue", model::kScalar, sizeof(T)), &value, sizeof(T)); }
};

// Queues and flags.

template <TPosition kFrom, TPosition kTo, int kDepth>
struct TQueBind : model::Queue {
  TQueBind() : Queue(kDepth, kTo == TPosition::VECIN ? model::kVector : model::kCopyOut) {}
  template <class T>
  LocalTensor<T> AllocTensor() { return allocate(); }
  template <class T>
  LocalTensor<T> DeQue() { return dequeue(); }
  void EnQue(model::Handle tensor) { enqueue(tensor); }
  void FreeTensor(model::Handle tensor) { free(tensor); }
};

template <TPosition kPosition, int kDepth>
struct TQue : TQueBind<kPosition, kPosition, kDepth> {
  static_assert(kPosition == TPosition::VECIN || kPosition == TPosition::VECOUT);
};

template <TPosition>
struct TBuf {
  model::Buffer* buffer = nullptr;
  template <class T>
  LocalTensor<T> Get(uint32_t = 0) { return model::Handle{buffer}; }
};

struct TPipe {
  void InitBuffer(model::Queue& queue, uint8_t count, uint32_t size) {
    while (count--) model::core.reserve(size, &queue);
  }
  template <TPosition kPosition>
  void InitBuffer(TBuf<kPosition>& buffer, uint32_t size) { buffer.buffer = model::core.reserve(size, nullptr); }
};

// An event's value is its source pipe times 8, plus its destination.
enum class HardEvent {
  MTE2_V = 012, MTE2_MTE3 = 014, V_MTE2 = 021, V_MTE3 = 024, MTE3_MTE2 = 041, MTE3_V = 042,
  MTE2_S = 010, V_S = 020, MTE3_S = 040, S_MTE2 = 001, S_V = 002, S_MTE3 = 004,
};

template <HardEvent kEvent>
void SetFlag(int32_t id) { model::core.flags[int(kEvent)] |= 1u << (id & 31); }

template <HardEvent kEvent>
void WaitFlag(int32_t id) {
  unsigned& flags = model::core.flags[int(kEvent)];
  if (!(flags >> (id & 31) & 1)) fault("WaitFlag would wait for ever: no SetFlag comes before it");
  flags &= ~(1u << (id & 31));
  model::core.publish(int(kEvent) / 8, int(kEvent) % 8);
}

template <pipe_t kPipe>
void PipeBarrier() { model::core.publish(kPipe == PIPE_ALL ? model::kEveryPipe : 0, model::kEveryPipe); }

// Copies. DataCopy silently rounds its length down to 32 bytes, as the hardware does.

template <class T>
uint64_t whole_blocks(uint32_t count) { return count * sizeof(T) / model::kBlock * model::kBlock; }

template <class T>
void DataCopy(LocalTensor<T> to, GlobalTensor<T> from, uint32_t count) {
  memcpy(to.write("DataCopy", model::kCopyIn, whole_blocks<T>(count)), from.data, whole_blocks<T>(count));
}

template <class T>
void DataCopy(GlobalTensor<T> to, LocalTensor<T> from, uint32_t count) {
  model::lines.copy(to.data, whole_blocks<T>(count));
  memcpy(to.data, from.read("DataCopy", model::kCopyOut, whole_blocks<T>(count)), whole_blocks<T>(count));
}

// Lengths and global strides are in bytes; local strides are in blocks of 32.
struct DataCopyExtParams {
  uint16_t count;
  uint32_t length, source_gap, target_gap, reserved;
};

template <class T>
struct DataCopyPadExtParams {
  bool with_value;
  uint16_t left, right;
  T value;
};

inline uint64_t padded(uint64_t size) { return (size + model::kBlock - 1) / model::kBlock * model::kBlock; }

template <class T>
void DataCopyPad(LocalTensor<T> to, GlobalTensor<T> from, DataCopyExtParams copy, DataCopyPadExtParams<T> pad) {
  const uint64_t left = pad.left * sizeof(T), size = padded(left + copy.length + pad.right * sizeof(T));
  const char* source = reinterpret_cast<const char*>(from.data);
  for (int i = 0; i < copy.count; ++i) {
    unsigned char* target = to.write("DataCopyPad", model::kCopyIn, size);
    model::core.spoil(target - model::core.memory, size);
    if (pad.with_value && (pad.left || pad.right))
      for (uint64_t at = 0; at < size; at += sizeof(T)) memcpy(target + at, &pad.value, sizeof(T));
    memcpy(target + left, source, copy.length);
    source += copy.length + copy.source_gap, to.offset += size + copy.target_gap * model::kBlock;
  }
}

template <class T>
void DataCopyPad(GlobalTensor<T> to, LocalTensor<T> from, DataCopyExtParams copy) {
  char* target = reinterpret_cast<char*>(to.data);
  for (int i = 0; i < copy.count; ++i) {
    model::lines.copy(target, copy.length);
    memcpy(target, from.read("DataCopyPad", model::kCopyOut, copy.length), copy.length);
    target += copy.length + copy.target_gap, from.offset += padded(copy.length) + copy.source_gap * model::kBlock;
  }
}

// Vector operations, in their forms with a count.

template <class To, class Function, class... From>
void each(const char* call, uint32_t count, LocalTensor<To> to, Function function, LocalTensor<From>... from) {
  auto loop = [&](auto*... sources) {
    unsigned char* target = to.write(call, model::kVector, count * sizeof(To));
    for (uint32_t i = 0; i < count; ++i) {
      const To result = function(kernelgate::parameter<From>(sources + i * sizeof(From))...);
      memcpy(target + i * sizeof(To), &result, sizeof(To));
    }
  };
  loop(from.read(call, model::kVector, count * sizeof(From))...);
}

#define KERNELGATE_BINARY(name, result)                                                   \
  template <class T>                                                                      \
  void name(LocalTensor<T> to, LocalTensor<T> x, LocalTensor<T> y, uint32_t count) {      \
    each(#name, count, to, [](T a, T b) { return result; }, x, y);                        \
  }
#define KERNELGATE_WITH_SCALAR(name, result)                                              \
  KERNELGATE_BINARY(name, result)                                                         \
  template <class T, bool = true>                                                         \
  void name##s(LocalTensor<T> to, LocalTensor<T> x, T b, uint32_t count) {                \
    each(#name "s", count, to, [b](T a) { return result; }, x);                           \
  }
KERNELGATE_WITH_SCALAR(Add, a + b)
KERNELGATE_WITH_SCALAR(Mul, a * b)
KERNELGATE_WITH_SCALAR(Max, a > b || a != a ? a : b)
KERNELGATE_WITH_SCALAR(Min, a < b || a != a ? a : b)
KERNELGATE_BINARY(Sub, a - b)

template <class T>
void Abs(LocalTensor<T> to, LocalTensor<T> x, uint32_t count) {
  each("Abs", count, to, [](T a) { return fabs(a); }, x);
}

template <class T>
void Duplicate(LocalTensor<T> to, T value, uint32_t count) {
  each("Duplicate", count, to, [value] { return value; });
}

inline int8_t saturate(half value) { return value != value ? 0 : int8_t(rintf(fminf(fmaxf(value, -128), 127))); }

template <class To, class From>
void Cast(LocalTensor<To> to, LocalTensor<From> x, RoundMode, uint32_t count) {
  if constexpr (std::is_same_v<To, int8_t>) {
    static_assert(std::is_same_v<From, half>);
    each("Cast", count, to, saturate, x);
  } else {
    static_assert(!std::is_integral_v<To> && !std::is_same_v<To, From> && sizeof(From) <= 4);
    each("Cast", count, to, [](From a) { return float(a); }, x);
  }
}

// Quantization, in fp16 steps. A count in the static configuration overrides the run-time one.

struct AscendQuantConfig {
  uint32_t count, offset_count, scale_count, work_size;
};
inline constexpr AscendQuantConfig kNoConfig{};

template <class T, bool = false, const AscendQuantConfig& kConfig = kNoConfig>
void AscendQuant(LocalTensor<int8_t> to, LocalTensor<T> x, float scale, float offset, uint32_t count) {
  if (kConfig.count) count = kConfig.count;
  if (count % 32) fault("AscendQuant is given %u elements, which is not a multiple of 32", count);
  const half factor = scale, addend = offset;
  each("AscendQuant", count, to, [=](T a) { return saturate(half(half(float(a)) * factor) + addend); }, x);
}

template <class T, bool kReuse = false, const AscendQuantConfig& kConfig = kNoConfig>
void AscendQuant(LocalTensor<int8_t> to, LocalTensor<T> x, LocalTensor<uint8_t> work, float scale, float offset,
                 uint32_t count) {
  const uint64_t size = kConfig.work_size > 512 ? kConfig.work_size : 512;
  model::core.spoil(work.write("AscendQuant's scratch", model::kVector, size) - model::core.memory, size);
  AscendQuant<T, kReuse, kConfig>(to, x, scale, offset, count);
}

}  // namespace AscendC
