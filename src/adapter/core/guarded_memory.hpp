// Loads and stores on memory that the program may have unmapped. A fault inside these returns
// false; every other fault goes on to whoever handled it before.
//
// They are assembly, so that the handler knows them by address and a guarded copy costs nothing
// extra, and so that a program's sanitizer does not see DMA, just as on hardware.
#pragma once

#include <cstddef>
#include <cstdint>

namespace urnic::core {

// Installs the handler for SIGSEGV and SIGBUS, once. It calls `on_crash` before a fault kills the
// process.
void guard_against_faults(void (*on_crash)());

// Copies 2, 4 or 8 bytes with one store.
bool guarded_copy(void* to, const void* from, size_t size) asm("urnic_guarded_copy");

using FoldingCopy = bool(void* to, const void* from, size_t size, const void* factors, void* folded,
                         uint32_t start);
FoldingCopy guarded_fold_512 asm("urnic_guarded_fold_512");
FoldingCopy guarded_fold_256 asm("urnic_guarded_fold_256");

// Copies whole strides, and folds them into `folded` on the way, as protocol::FoldedBytes
// describes. `start` is added to the first four bytes.
inline bool guarded_copy_and_fold(void* to, const void* from, size_t size, const void* factors,
                                  void* folded, uint32_t start) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f"))
    return guarded_fold_512(to, from, size, factors, folded, start);
#endif
  return guarded_fold_256(to, from, size, factors, folded, start);
}

// Swaps `desired` in if the word holds `seen`. Either way, leaves the word's old value in `seen`.
bool guarded_compare_swap(void* word, uint64_t* seen,
                          uint64_t desired) asm("urnic_guarded_compare_swap");

}  // namespace urnic::core
