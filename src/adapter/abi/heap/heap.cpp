// Under --strict, tells the adapter when registered memory is freed or unmapped.
//
// It has no constructors and needs no C++ runtime. Every call goes on to the definition that it
// hides, so a program keeps its own allocator or sanitizer.
#include <dlfcn.h>
#include <malloc.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdarg>
#include <cstdint>
#include <cstring>

#include "adapter/diagnostics/strict/heap_hooks.hpp"

#define URNIC_VISIBLE extern "C" __attribute__((visibility("default")))

#define URNIC_HIDDEN_CALLS(X) \
  X(malloc)                   \
  X(calloc)                   \
  X(realloc) X(posix_memalign) X(aligned_alloc) X(memalign) X(free) X(mmap) X(munmap) X(mremap)

namespace {

using urnic::strict::HeapObserver;

struct Next {
#define URNIC_MEMBER(name) decltype(&::name) name;  // NOLINT(bugprone-macro-parentheses)
  URNIC_HIDDEN_CALLS(URNIC_MEMBER)
#undef URNIC_MEMBER
  bool is_glibc;
} next;

enum class Stage : uint8_t { unresolved, resolving, resolved };
// The first allocation comes before the first thread.
Stage stage;

// Returns false while dlsym itself allocates, which it can do without.
bool resolve() {
  if (stage != Stage::unresolved) return stage == Stage::resolved;
  stage = Stage::resolving;
#define URNIC_RESOLVE(name) \
  next.name = reinterpret_cast<decltype(next.name)>(dlsym(RTLD_NEXT, #name));
  URNIC_HIDDEN_CALLS(URNIC_RESOLVE)
#undef URNIC_RESOLVE
  next.is_glibc = reinterpret_cast<void*>(next.free) == dlsym(RTLD_NEXT, "__libc_free");
  stage = Stage::resolved;
  return true;
}

// The starts of live blocks. A newer one may displace an older, which keeps the table small.
std::array<std::atomic<const void*>, 1 << 16> blocks;

std::atomic<const void*>& place_of(const void* block) {
  return blocks[reinterpret_cast<uintptr_t>(block) * 0x9e3779b97f4a7c15 >> 48];
}

void* remember(void* block) {
  place_of(block).store(block, std::memory_order_relaxed);
  return block;
}

void forget(const void* block) {
  std::atomic<const void*>& place = place_of(block);
  if (place.load(std::memory_order_relaxed) == block)
    place.store(nullptr, std::memory_order_relaxed);
}

size_t size_of_block(const void* start) {
  const bool is_live = next.is_glibc && place_of(start).load(std::memory_order_relaxed) == start;
  return is_live ? malloc_usable_size(const_cast<void*>(start)) : 0;
}

// glibc gives a large block a mapping of its own, and says so in the word before it.
bool has_own_mapping(const void* block) {
  return next.is_glibc && (static_cast<const size_t*>(block)[-1] & 2) != 0;
}

}  // namespace

extern "C" {
__attribute__((visibility("default"))) constinit urnic::strict::HeapHooks urnic_heap_hooks{
    nullptr, size_of_block, [](void* block) { next.free(block); }};
}

namespace {

// The adapter, if it has a region that overlaps the range.
const HeapObserver* observer_of(const void* start, size_t size) {
  const HeapObserver* observer = urnic_heap_hooks.observer.load(std::memory_order_acquire);
  return observer != nullptr && observer->is_registered(start, size) ? observer : nullptr;
}

size_t size_if_registered(void* block) {
  const HeapObserver* observer = urnic_heap_hooks.observer.load(std::memory_order_acquire);
  if (block == nullptr || observer == nullptr || observer->quarantine == nullptr) return 0;
  const size_t size = malloc_usable_size(block);
  return observer->is_registered(block, size) ? size : 0;
}

void note_unmap(const void* start, size_t size, const char* call) {
  if (const HeapObserver* observer = observer_of(start, size))
    observer->on_unmap(start, size, call);
}

}  // namespace

URNIC_VISIBLE void* malloc(size_t size) noexcept {
  return resolve() ? remember(next.malloc(size)) : nullptr;
}

URNIC_VISIBLE void* calloc(size_t count, size_t size) noexcept {
  return resolve() ? remember(next.calloc(count, size)) : nullptr;
}

URNIC_VISIBLE void* aligned_alloc(size_t alignment, size_t size) noexcept {
  return resolve() ? remember(next.aligned_alloc(alignment, size)) : nullptr;
}

URNIC_VISIBLE void* memalign(size_t alignment, size_t size) noexcept {
  return resolve() ? remember(next.memalign(alignment, size)) : nullptr;
}

URNIC_VISIBLE int posix_memalign(void** block, size_t alignment, size_t size) noexcept {
  const int error = resolve() ? next.posix_memalign(block, alignment, size) : ENOMEM;
  if (error == 0) remember(*block);
  return error;
}

URNIC_VISIBLE void free(void* block) noexcept {
  if (block == nullptr || !resolve()) return;
  forget(block);
  if (const size_t size = size_if_registered(block)) {
    if (has_own_mapping(block)) {
      note_unmap(block, size, "free");
    } else if (urnic_heap_hooks.observer.load()->quarantine(block, size)) {
      return;
    }
  }
  next.free(block);
}

// A registered block always moves, as realloc allows.
URNIC_VISIBLE void* realloc(void* block, size_t size) noexcept {
  if (!resolve()) return nullptr;
  const size_t old_size = size != 0 ? size_if_registered(block) : 0;
  if (old_size == 0) {
    forget(block);
    return remember(next.realloc(block, size));
  }
  void* moved = malloc(size);
  if (moved == nullptr) return nullptr;
  std::memcpy(moved, block, std::min(size, old_size));
  free(block);
  return moved;
}

URNIC_VISIBLE int munmap(void* start, size_t size) noexcept {
  resolve();
  // First, since another thread may map and register the range at once. A bad start unmaps nothing.
  if (reinterpret_cast<uintptr_t>(start) % 4096 == 0) note_unmap(start, size, "munmap");
  return next.munmap(start, size);
}

URNIC_VISIBLE void* mmap(void* place, size_t size, int protection, int flags, int file,
                         off_t offset) noexcept {
  resolve();
  void* start = next.mmap(place, size, protection, flags, file, offset);
  if ((flags & MAP_FIXED) != 0 && start == place) note_unmap(start, size, "mmap with MAP_FIXED");
  return start;
}

URNIC_VISIBLE void* mmap64(void* place, size_t size, int protection, int flags, int file,
                           off64_t offset) noexcept {
  return mmap(place, size, protection, flags, file, offset);
}

URNIC_VISIBLE void* mremap(void* old, size_t old_size, size_t size, int flags, ...) noexcept {
  resolve();
  va_list rest;
  va_start(rest, flags);
  void* place = (flags & MREMAP_FIXED) != 0 ? va_arg(rest, void*) : nullptr;
  va_end(rest);
  void* start = next.mremap(old, old_size, size, flags, place);
  if (start == MAP_FAILED) return start;  // NOLINT(performance-no-int-to-ptr)
  const size_t kept = start == old ? std::min(size, old_size) : 0;
  note_unmap(static_cast<char*>(old) + kept, old_size - kept, "mremap");
  if (place != nullptr) note_unmap(place, size, "mremap");
  return start;
}
