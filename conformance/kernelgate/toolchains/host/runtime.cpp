// The scheduler lets each warp run as far ahead as barriers allow, and each lane likewise, in an
// order that changes from call to call. So code that lacks a barrier meets its worst case.
#define _XOPEN_SOURCE 700
#define _DARWIN_C_SOURCE
#include "runtime.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#ifdef __linux__
#include <link.h>
#endif

namespace kernelgate {

Position position;

namespace {

constexpr int kWarp = 32, kMaxThreads = 1024;
constexpr size_t kStack = 256 << 10, kStackGuard = 64 << 10;

enum State { kReady, kAtBlockBarrier, kAtWarpBarrier, kDone };

struct Fiber {
  jmp_buf resume;
  Index index;
  State state;
  unsigned mask, present;
  unsigned long long value;
  char* stack;
  bool started;
};

Fiber fibers[kMaxThreads];
unsigned long long exchanged[kWarp][kWarp];
Fiber* current;
jmp_buf scheduler, abandoned;
void (*kernel)(void**);
void** kernel_arguments;
char message[512];

// _setjmp, unlike swapcontext, makes no system call.
__attribute__((noinline)) void wait(State state) {
  current->state = state;
  if (!_setjmp(current->resume)) _longjmp(scheduler, 1);
}

void fiber_main() {
  for (;;) {
    kernel(kernel_arguments);
    wait(kDone);
  }
}

__attribute__((noinline)) void start(Fiber& fiber) {
  if (!fiber.stack) {
    void* memory = mmap(nullptr, kStack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (memory == MAP_FAILED) fault("no memory for a thread's stack");
    mprotect(memory, kStackGuard, PROT_NONE);
    fiber.stack = static_cast<char*>(memory);
  }
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = fiber.stack;
  context.uc_stack.ss_size = kStack - (&fiber - fibers) % 64 * 320;  // spreads the stacks over the cache
  context.uc_link = nullptr;
  makecontext(&context, fiber_main, 0);
  fiber.started = true;
  setcontext(&context);
}

__attribute__((noinline)) void resume(Fiber& fiber) {
  current = &fiber;
  position.thread = fiber.index;
  if (_setjmp(scheduler)) return;
  if (fiber.started) _longjmp(fiber.resume, 1);
  start(fiber);
}

// Frees the lanes of each mask whose members have all arrived or returned.
bool release_lanes(Fiber* warp, int lanes) {
  bool released = false;
  for (int i = 0; i < lanes; ++i) {
    if (warp[i].state != kAtWarpBarrier) continue;
    unsigned arrived = 0, missing = 0;
    for (int j = 0; j < lanes; ++j) {
      if (!(warp[i].mask >> j & 1) || warp[j].state == kDone) continue;
      (warp[j].state == kAtWarpBarrier && warp[j].mask == warp[i].mask ? arrived : missing) |= 1u << j;
    }
    if (missing) continue;
    for (int j = 0; j < lanes; ++j) {
      if (!(arrived >> j & 1)) continue;
      exchanged[(warp - fibers) / kWarp][j] = warp[j].value;
      warp[j].present = arrived;
      warp[j].state = kReady;
    }
    released = true;
  }
  return released;
}

void run_block(int threads, bool reverse) {
  const int warps = (threads + kWarp - 1) / kWarp;
  for (int i = 0; i < threads; ++i) fibers[i].state = kReady;
  for (bool waiting = true; waiting;) {
    for (int w = 0; w < warps; ++w) {
      const int first = (reverse ? warps - 1 - w : w) * kWarp;
      const int lanes = threads - first < kWarp ? threads - first : kWarp;
      do {
        for (int i = 0; i < lanes; ++i) {
          Fiber& fiber = fibers[first + (reverse ? lanes - 1 - i : i)];
          if (fiber.state == kReady) resume(fiber);
        }
      } while (release_lanes(fibers + first, lanes));
    }
    waiting = false;
    for (int i = 0; i < threads; ++i) {
      if (fibers[i].state == kAtWarpBarrier) {
        position.thread = fibers[i].index;
        fault("deadlock: a warp operation waits for lanes that never reach it");
      }
      if (fibers[i].state == kAtBlockBarrier) fibers[i].state = kReady, waiting = true;
    }
  }
}

// __shared__ variables are this library's only thread-local ones, so the loader knows their bytes.
struct Shared {
  void* data;
  size_t size;
};
thread_local volatile char shared_anchor;

Shared find_shared() {
  Shared shared{nullptr, 0};
  shared_anchor = 0;  // the first access allocates the block
#ifdef __linux__
  dl_iterate_phdr(
      [](dl_phdr_info* library, size_t, void* found) {
        const uintptr_t offset = uintptr_t(&shared_anchor) - uintptr_t(library->dlpi_tls_data);
        for (int i = 0; i < library->dlpi_phnum; ++i) {
          const auto& segment = library->dlpi_phdr[i];
          if (segment.p_type == PT_TLS && offset < segment.p_memsz)
            *static_cast<Shared*>(found) = {library->dlpi_tls_data, segment.p_memsz};
        }
        return 0;
      },
      &shared);
#endif
  return shared;
}

Index unflatten(unsigned long long i, Index size) {
  return {unsigned(i % size.x), unsigned(i / size.x % size.y), unsigned(i / size.x / size.y)};
}

}  // namespace

const char* run_grid(void (*body)(void**), void** arguments, const unsigned* shape, int schedule) {
  if (_setjmp(abandoned)) {
    for (Fiber& fiber : fibers) fiber.started = false;
    return message;
  }
  kernel = body;
  kernel_arguments = arguments;
  position = {{}, {}, {shape[3], shape[4], shape[5]}, {shape[0], shape[1], shape[2]}};
  const int threads = shape[3] * shape[4] * shape[5];
  for (int i = 0; i < threads; ++i) fibers[i].index = unflatten(i, position.block_size);

  const Shared shared = find_shared();
  if (shared.size > (48 << 10) + 256) fault("over 48 KiB of static shared memory");
  const bool reverse = position.reversed = schedule % 2;
  const unsigned long long blocks = 1ull * shape[0] * shape[1] * shape[2];
  for (unsigned long long i = 0; i < blocks; ++i) {
    position.block = unflatten(reverse ? blocks - 1 - i : i, position.grid_size);
    if (shared.data) memset(shared.data, reverse ? 0x7A : 0xFF, shared.size);  // 0x7B is an unwritten output's
    run_block(threads, reverse);
  }
  return nullptr;
}

void fault(const char* format, ...) {
  char cause[384];
  va_list values;
  va_start(values, format);
  vsnprintf(cause, sizeof cause, format, values);
  va_end(values);
  const Index b = position.block, t = position.thread;
  snprintf(message, sizeof message, "%s, in block (%u, %u, %u), thread (%u, %u, %u)", cause, b.x, b.y, b.z,
           t.x, t.y, t.z);
  _longjmp(abandoned, 1);
}

void sync_block() { wait(kAtBlockBarrier); }

int lane() { return (current - fibers) % kWarp; }

const unsigned long long* exchange(unsigned mask, unsigned long long value, unsigned* present) {
  if (!(mask >> lane() & 1)) fault("a lane is not in the mask of its own warp operation");
  current->mask = mask;
  current->value = value;
  wait(kAtWarpBarrier);
  *present = current->present;
  return exchanged[(current - fibers) / kWarp];
}

}  // namespace kernelgate

// Code built with -fsanitize=alignment,bounds calls these in place of the sanitizer's own library.
struct Check {
  const char* path;
  unsigned line, column;
  const void* type;
  unsigned char log_alignment;

  const char* file() const { return strrchr(path, '/') ? strrchr(path, '/') + 1 : path; }
};

extern "C" void __ubsan_handle_type_mismatch_v1(const Check* check, uintptr_t address) {
  const unsigned alignment = 1u << check->log_alignment;
  kernelgate::fault("misaligned address at %s:%u: %u bytes past the %u-byte alignment that the access needs",
                    check->file(), check->line, unsigned(address % alignment), alignment);
}

extern "C" void __ubsan_handle_out_of_bounds(const Check* check, uintptr_t index) {
  kernelgate::fault("index %d is outside a shared or local array at %s:%u", int(index), check->file(), check->line);
}
