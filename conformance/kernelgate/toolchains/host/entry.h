// Exports a kernel to Python. A model defines KERNELGATE_PROLOGUE, which each thread runs first.
#pragma once

#include <string.h>

#include <utility>

#include "runtime.h"

namespace kernelgate {

template <class To, class From>
inline To bit_cast(From value) {
  To result{};
  memcpy(&result, &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return result;
}

template <class T>
inline T parameter(const void* address) {
  T value;
  memcpy(static_cast<void*>(&value), address, sizeof value);
  return value;
}

template <class... P, size_t... I>
inline void call(void (*kernel)(P...), void** arguments, std::index_sequence<I...>) {
  kernel(parameter<P>(arguments[I])...);
}

template <class... P>
inline void call(void (*kernel)(P...), void** arguments) {
  call(kernel, arguments, std::index_sequence_for<P...>());
}

template <class... P>
inline int parameter_sizes(void (*)(P...), int* sizes) {
  ((*sizes++ = sizeof(P)), ...);
  return sizeof...(P);
}

}  // namespace kernelgate

#define KERNELGATE_ENTRY extern "C" __attribute__((visibility("default")))
#define KERNELGATE_EXPORT(...)                                                                           \
  KERNELGATE_ENTRY int kernelgate_parameters(int* sizes) {                                               \
    return kernelgate::parameter_sizes(__VA_ARGS__, sizes);                                              \
  }                                                                                                      \
  KERNELGATE_ENTRY const char* kernelgate_launch(const unsigned* shape, void** values, int schedule) {   \
    auto body = [](void** arguments) { KERNELGATE_PROLOGUE kernelgate::call(__VA_ARGS__, arguments); };  \
    return kernelgate::run_grid(body, values, shape, schedule);                                          \
  }
