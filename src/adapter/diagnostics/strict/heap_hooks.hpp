// What the adapter shares with the library that --strict preloads in front of malloc and munmap.
#pragma once

#include <atomic>
#include <cstddef>

namespace urnic::strict {

struct HeapObserver {
  bool (*is_registered)(const void* start, size_t size);
  // Takes a registered block over in place of free(), or returns false.
  bool (*quarantine)(void* block, size_t size);
  // A registered range is about to lose its pages through `call`.
  void (*on_unmap)(const void* start, size_t size, const char* call);
};

struct HeapHooks {
  std::atomic<const HeapObserver*> observer;
  // The size of the live block that starts at `start`. It is 0 if there is none, and may be for one
  // that is old.
  size_t (*size_of_block)(const void* start);
  // The allocator's own free().
  void (*release)(void* block);
};

inline constexpr const char* heap_hooks_symbol = "urnic_heap_hooks";

}  // namespace urnic::strict
