// The rule for scalar writes to global memory. SetValue changes a core's own copy of a 64-byte line, and the
// core later writes the whole line back, over whatever another core has put there.
#pragma once

#include <stdint.h>

#include <unordered_map>

#include "runtime.h"

namespace kernelgate::ascend {

constexpr uintptr_t kCacheLine = 64;

// Which core has written to each line in this launch.
class Lines {
 public:
  void begin_core() {
    const unsigned first = position.reversed ? position.grid_size.x - 1 : 0;
    if (position.block.x == first) writers_.clear();
  }

  void set(const void* address) { write(uintptr_t(address), true); }

  // A copy bypasses the cache, so copies may share a line. Only its two ends can share one with a neighbour.
  // To cost other kernels nothing, copies count only after a SetValue; cores run in both orders, so one sees it.
  void copy(const void* address, uint64_t size) {
    if (!size || writers_.empty()) return;
    write(uintptr_t(address), false);
    write(uintptr_t(address) + size - 1, false);
  }

 private:
  static constexpr unsigned kNone = ~0u;

  struct Writers {
    unsigned setter = kNone, copier = kNone;  // the first core to write in each way
  };

  void write(uintptr_t address, bool is_set) {
    Writers& line = writers_[address / kCacheLine];
    require_alone(line.setter);
    if (is_set) require_alone(line.copier);
    unsigned& own = is_set ? line.setter : line.copier;
    if (own == kNone) own = position.block.x;
  }

  static void require_alone(unsigned other) {
    if (other == kNone || other == position.block.x) return;
    fault("cores %u and %u write to one 64-byte cache line of global memory, and SetValue writes the whole line "
          "back, so data is lost; give each core whole lines (a tensor that the spec passes needs `align: 64`), "
          "or use DataCopyPad",
          other, position.block.x);
  }

  std::unordered_map<uintptr_t, Writers> writers_;
};

inline Lines lines;

}  // namespace kernelgate::ascend
