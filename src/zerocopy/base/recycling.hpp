// An allocator for the objects that every message needs, which is faster than malloc.
#pragma once

#include <list>
#include <new>
#include <utility>

namespace urnic::zerocopy::detail {

#if defined(__SANITIZE_ADDRESS__)
inline constexpr size_t max_recycled = 0;
#else
inline constexpr size_t max_recycled = 1024;
#endif

// Each thread keeps some of the blocks that it frees, until it ends.
template <size_t bytes>
class FreeBlocks {
 public:
  static void* take() {
    if (first_ == nullptr) return ::operator new(bytes);
    ++room_;
    return std::exchange(first_, first_->next);
  }

  static void give(void* block) {
    if (room_ == 0 && !start()) return ::operator delete(block);
    --room_;
    first_ = new (block) Block{first_};
  }

 private:
  struct Block {
    Block* next;
  };

  struct AtThreadExit {
    ~AtThreadExit() {
      while (first_ != nullptr) ::operator delete(std::exchange(first_, first_->next));
      room_ = 0;
    }
  };

  static bool start() {
    if (std::exchange(has_started_, true)) return false;
    thread_local const AtThreadExit cleaner;
    room_ = max_recycled;
    return room_ != 0;
  }

  static constinit inline thread_local Block* first_ = nullptr;
  static constinit inline thread_local size_t room_ = 0;
  static constinit inline thread_local bool has_started_ = false;
};

// It allocates one object at a time.
template <typename Object>
struct Recycling {
  using value_type = Object;

  Recycling() = default;
  template <typename Other>
  Recycling(const Recycling<Other>& /*other*/) {}

  Object* allocate(size_t /*count*/) {
    return static_cast<Object*>(FreeBlocks<sizeof(Object)>::take());
  }
  void deallocate(Object* object, size_t /*count*/) { FreeBlocks<sizeof(Object)>::give(object); }
  bool operator==(const Recycling&) const = default;
};

template <typename Object>
using RecyclingList = std::list<Object, Recycling<Object>>;

}  // namespace urnic::zerocopy::detail
