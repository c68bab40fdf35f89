#include "adapter/diagnostics/trace/stack_frames.hpp"

#include <dlfcn.h>
#include <unwind.h>

#include <optional>

#include "base/memory_map.hpp"

namespace urnic::trace {
namespace {

base::Range find_own_stack() {
  // With no limit, glibc says that the first thread's stack reaches down to the heap.
  constexpr size_t max_bytes = 256 << 20;
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {};
  void* start = nullptr;
  size_t size = 0;
  pthread_attr_getstack(&attributes, &start, &size);
  pthread_attr_destroy(&attributes);
  const uint64_t end = address_of(start) + size;
  return {end - std::min(size, max_bytes), end};
}

// The innermost frame that `is_wanted` accepts, or none.
template <typename Predicate>
StackFrame find_frame(Predicate is_wanted) {
  // A coroutine with a stack of its own cannot see the thread's frames.
  if (!is_on_own_stack(address_of(__builtin_frame_address(0)))) return {};
  struct Search {
    Predicate is_wanted;
    StackFrame found;
  } search{is_wanted, {}};
  _Unwind_Backtrace(
      [](_Unwind_Context* caller, void* context) {
        Search& state = *static_cast<Search*>(context);
        const StackFrame frame{pthread_self(), _Unwind_GetCFA(caller), _Unwind_GetIP(caller)};
        if (!state.is_wanted(frame)) return _URC_NO_REASON;
        state.found = frame;
        return _URC_END_OF_STACK;
      },
      &search);
  return search.found;
}

const void* module_holding(const void* code) {
  Dl_info module{};
  dladdr(code, &module);
  return module.dli_fbase;
}

}  // namespace

bool is_on_own_stack(uint64_t address) {
  static thread_local const base::Range stack = find_own_stack();
  return stack.contains(address);
}

StackFrame frame_holding(uint64_t address) {
  if (!is_on_own_stack(address)) return {};
  return find_frame([address](const StackFrame& frame) { return frame.end > address; });
}

bool StackFrame::has_returned() const {
  if (end == 0 || thread != pthread_self()) return false;
  const StackFrame now = frame_holding(end - 1);
  return now.end != 0 && (now.end != end || now.return_address != return_address);
}

bool is_beyond_frames(uint64_t address) {
  if (!is_on_own_stack(address)) return false;
  static const void* const own = module_holding(reinterpret_cast<const void*>(&is_beyond_frames));
  return address < find_frame([](const StackFrame& frame) {
                     return module_holding(pointer_at(frame.return_address)) != own;
                   }).end;
}

}  // namespace urnic::trace
