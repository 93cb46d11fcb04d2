// Runs a grid of threads on one CPU thread: blocks in a loop, their threads as fibers.
#pragma once

namespace kernelgate {

struct Index {
  unsigned x, y, z;
};

struct Position {
  Index thread, block, block_size, grid_size;
  bool reversed;  // the order of blocks and threads in this launch
};

extern Position position;

// Runs `body` for every thread. `shape` is the grid's size, then the block's.
// Returns null, or the text of the fault that ended the launch.
const char* run_grid(void (*body)(void**), void** arguments, const unsigned* shape, int schedule);

// Ends the launch.
[[noreturn]] void fault(const char* format, ...) __attribute__((format(printf, 1, 2)));

// Waits for every thread of the block that has not returned.
void sync_block();

// Waits for the lanes in `mask`, and gives the values that all 32 lanes brought.
// `present` receives the lanes that took part.
const unsigned long long* exchange(unsigned mask, unsigned long long value, unsigned* present);

int lane();

}  // namespace kernelgate
