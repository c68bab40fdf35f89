// What every function that replaces one of libc's needs.
//
// This library is loaded into every process of a run, so it has no constructors and needs no C++
// runtime. Its files include no libc header that declares the functions that they define, because
// those headers rename them by macros.
#pragma once

#include <dlfcn.h>

#include <cstring>

#include "adapter/abi/sysfs/redirect.hpp"

namespace urnic::sysfs {

// Before glibc 2.36, RTLD_NEXT finds the oldest version of a function, and these have changed
// since.
inline const char* current_version_of(const char* name) {
  if (std::strncmp(name, "glob", 4) == 0) return "GLIBC_2.27";
#if defined(__x86_64__)
  if (std::strncmp(name, "nftw", 4) == 0) return "GLIBC_2.3.3";
  if (std::strcmp(name, "realpath") == 0) return "GLIBC_2.3";
#endif
  return nullptr;
}

template <typename Function>
Function* next_definition(void*& cache, const char* name) {
  void* function = __atomic_load_n(&cache, __ATOMIC_RELAXED);
  if (function == nullptr) {
    const char* version = current_version_of(name);
    function = version != nullptr ? dlvsym(RTLD_NEXT, name, version) : dlsym(RTLD_NEXT, name);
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
