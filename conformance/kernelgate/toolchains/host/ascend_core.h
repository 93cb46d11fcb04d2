// One Ascend vector core's unified buffer, and the rules for using it.
#pragma once

#include <stdint.h>

#include "entry.h"

namespace kernelgate::ascend {

constexpr uint64_t kCapacity = 192 << 10, kBlock = 32;
constexpr int kMaxBuffers = 64;

// A core's pipes run at once. What one writes, another may read only after a queue or a flag.
enum Pipe { kScalar = 0, kCopyIn = 1, kVector = 2, kCopyOut = 4, kEveryPipe = 7 };

enum State { kFree, kHeld, kQueued };

struct Buffer {
  uint64_t start, size;
  const void* queue;  // null for a buffer that is always held
  State state;
  unsigned generation;  // counts allocations, so that a handle from an earlier one is told
  int writer, waiting;  // the last pipe to write it, and those that cannot see that yet
};

struct Core {
  unsigned char memory[kCapacity];
  Buffer buffers[kMaxBuffers];
  int count;
  uint64_t used;
  unsigned flags[64];  // for each event, the ids that are set

  // New memory holds garbage. This poison is huge in fp16 and fp32, and differs between calls.
  void spoil(uint64_t start, uint64_t size) { memset(memory + start, position.reversed ? 0x7B : 0xFA, size); }

  void begin() {
    count = used = 0;
    memset(flags, 0, sizeof flags);
    spoil(0, kCapacity);
  }

  Buffer* add(uint64_t start, uint64_t size, const void* queue) {
    if (start + size > kCapacity)
      fault("the unified buffer overflows: %llu bytes are asked for, and it has %llu",
            (unsigned long long)(start + size), (unsigned long long)kCapacity);
    if (count == kMaxBuffers) fault("more than %d buffers", kMaxBuffers);
    return &(buffers[count++] = {start, size, queue, queue ? kFree : kHeld, 0, kScalar, 0});
  }

  Buffer* reserve(uint64_t size, const void* queue) {
    size = (size + kBlock - 1) / kBlock * kBlock;
    return add((used += size) - size, size, queue);
  }

  // For a tensor that a kernel places by address.
  Buffer* at(uint64_t start, uint64_t size) {
    for (int i = 0; i < count; ++i)
      if (!buffers[i].queue && buffers[i].start == start && buffers[i].size == size) return buffers + i;
    return add(start, size, nullptr);
  }

  void publish(int writers, int readers) {
    for (int i = 0; i < count; ++i)
      if (buffers[i].writer & writers) buffers[i].waiting &= ~readers;
  }
};

inline Core core;

// A part of a buffer, as a LocalTensor refers to it.
struct Handle {
  Buffer* buffer = nullptr;
  unsigned generation = 0;
  uint64_t offset = 0;

  void require_held(const char* call) const {
    if (!buffer) fault("%s uses a local tensor that was never allocated", call);
    if (buffer->state == kQueued) fault("%s uses a tensor that is still in its queue; dequeue it first", call);
    if (buffer->state == kFree || buffer->generation != generation) fault("%s uses a tensor that was freed", call);
  }

  unsigned char* locate(const char* call, Pipe pipe, uint64_t size) const {
    require_held(call);
    if (pipe != kScalar && (buffer->start + offset) % kBlock)
      fault("%s uses a local address that is not a multiple of 32 bytes", call);
    if (size > buffer->size || offset > buffer->size - size)
      fault("%s overflows a local buffer: it reaches byte %llu of %llu", call, (unsigned long long)(offset + size),
            (unsigned long long)buffer->size);
    return core.memory + buffer->start + offset;
  }

  const unsigned char* read(const char* call, Pipe pipe, uint64_t size) const {
    const unsigned char* bytes = locate(call, pipe, size);
    if (buffer->waiting & pipe)
      fault("%s reads a tensor that another pipe may still be writing; enqueue and dequeue it first", call);
    return bytes;
  }

  // The compiler orders the scalar pipe by itself.
  unsigned char* write(const char* call, Pipe pipe, uint64_t size) const {
    unsigned char* bytes = locate(call, pipe, size);
    if (pipe != kScalar) buffer->writer = pipe, buffer->waiting = kEveryPipe & ~pipe;
    return bytes;
  }
};

// Buffers that go round: allocate, enqueue, dequeue, free.
class Queue {
 public:
  Queue(int depth, int readers) : depth_(depth), readers_(readers) {}

  Handle allocate() {
    for (int i = 0; i < core.count; ++i) {
      Buffer& buffer = core.buffers[i];
      if (buffer.queue != this || buffer.state != kFree) continue;
      buffer.state = kHeld, buffer.waiting = 0;
      core.spoil(buffer.start, buffer.size);
      return {&buffer, ++buffer.generation};
    }
    fault("AllocTensor finds no free buffer: is an InitBuffer or a FreeTensor missing?");
  }

  void enqueue(Handle handle) {
    require_own("EnQue", handle);
    if (length_ >= depth_ || length_ == kMaxBuffers) fault("EnQue on a full queue, of depth %d", depth_);
    handle.buffer->state = kQueued;
    items_[(first_ + length_++) % kMaxBuffers] = handle.buffer;
  }

  Handle dequeue() {
    if (!length_) fault("DeQue on an empty queue: is an EnQue missing?");
    Buffer* buffer = items_[first_];
    first_ = (first_ + 1) % kMaxBuffers, --length_;
    buffer->state = kHeld, buffer->waiting &= ~readers_;
    return {buffer, buffer->generation};
  }

  void free(Handle handle) {
    require_own("FreeTensor", handle);
    handle.buffer->state = kFree;
  }

 private:
  void require_own(const char* call, Handle handle) const {
    handle.require_held(call);
    if (handle.buffer->queue != this) fault("%s is given a tensor of another queue", call);
  }

  Buffer* items_[kMaxBuffers];
  int depth_, readers_, first_ = 0, length_ = 0;
};

}  // namespace kernelgate::ascend
