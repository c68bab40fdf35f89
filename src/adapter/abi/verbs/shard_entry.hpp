// The way from a program's handle to its shard, with no other lock.
#pragma once

#include "adapter/runtime/adapter_lock.hpp"

namespace urnic::verbs {

// It lies behind the C structure, in memory that is never freed. It changes only under the
// adapter's lock, so a thread that holds the shard's lock and finds it still open may use the
// object.
class ShardEntry {
 public:
  // Shard 0 has no lock, so its entries stay closed.
  void open(const core::Shard* shard) {
    if (shard != nullptr && shard->index != 0) store(&runtime::adapter_lock.of_shard(shard->index));
  }
  void close() { store(&base::Lock::abandoned); }

  // These return the lock, which is now held, or null if the entry is closed. The first also
  // returns null if it would have to wait, and so makes no call.
  [[gnu::always_inline]] base::Lock* try_enter() {
    base::Lock* lock = load();
    return lock->try_lock_in_turn() ? confirm(*lock) : nullptr;
  }
  [[gnu::always_inline]] base::Lock* enter() {
    base::Lock* lock = load();
    return lock->lock_until(never) ? confirm(*lock) : nullptr;
  }

 private:
  [[gnu::always_inline]] base::Lock* confirm(base::Lock& lock) {
    if (load() == &lock) [[likely]]
      return &lock;
    lock.unlock();
    return nullptr;
  }
  base::Lock* load() { return std::atomic_ref(lock_).load(std::memory_order_acquire); }
  void store(base::Lock* lock) { std::atomic_ref(lock_).store(lock, std::memory_order_release); }

  base::Lock* lock_ = &base::Lock::abandoned;
};

}  // namespace urnic::verbs
