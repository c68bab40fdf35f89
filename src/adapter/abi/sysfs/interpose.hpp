// What every function that replaces one of libc's needs.
//
// This library is loaded into every process of a run, so it has no constructors and needs no C++
// runtime. Its files include no libc header that declares the functions that they define, because
// those headers rename them by macros.
#pragma once

#include <dlfcn.h>

#include "adapter/abi/sysfs/redirect.hpp"

namespace urnic::sysfs {

template <typename Function>
Function* next_definition(void*& cache, const char* name) {
  void* function = __atomic_load_n(&cache, __ATOMIC_RELAXED);
  if (function == nullptr) {
    function = dlsym(RTLD_NEXT, name);
    __atomic_store_n(&cache, function, __ATOMIC_RELAXED);
  }
  return reinterpret_cast<Function*>(function);
}

}  // namespace urnic::sysfs

// Inside the function `name`, this declares `next` as the definition that it hides.
#define URNIC_NEXT(name) \
  static void* cache;    \
  auto* next = urnic::sysfs::next_definition<decltype(name)>(cache, #name)

// The name, and the same with 64 behind it.
#define URNIC_BOTH(define, name, ...) define(name, __VA_ARGS__) define(name##64, __VA_ARGS__)
