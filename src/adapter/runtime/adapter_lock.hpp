// The adapter's lock, which guards the adapter and every object of verbs and the connection
// manager. It is a lock of its own and then the lock of every shard in use, so it also excludes the
// short path.
#pragma once

#include <array>

#include "adapter/core/shard.hpp"
#include "base/lock.hpp"

namespace urnic::runtime {

class AdapterLock {
 public:
  // Returns false if the lock will never come, because a signal handler has interrupted its holder
  // and has called a verb or exit().
  [[nodiscard]] bool lock() { return lock_until(never); }
  bool try_lock_for(Duration timeout) {
    return lock_until(std::chrono::steady_clock::now() + timeout);
  }
  void unlock();

  // These two need the adapter's lock. The first comes before any use of a shard.
  void make_shard_locks();
  // From now on the adapter's lock includes those of the shards before `count`.
  void use_shards(uint8_t count);
  // It is never freed, so a thread may wait for it while the object that led there is destroyed.
  base::Lock& of_shard(uint8_t index) const { return (*shards_.load())[index].lock; }

  // The locks of an abandoned adapter's shards stay held, so the short path declines its handles.
  void abandon_shards();
  // For a thread that is ending. Other threads stop waiting for what it holds.
  void abandon_own_locks();

  // ThreadSanitizer cannot see inside an uninstrumented urnic, and is told only of the one lock.
  static bool allows_shards();

 private:
  struct alignas(false_sharing_bytes) ShardLock {
    base::Lock lock;
  };

  bool is_partly_held_by_this_thread() const;
  bool lock_until(Time deadline);
  void release(uint8_t shards);

  base::Lock own_;
  uint8_t shards_used_ = 1;  // Shard 0 has no lock.
  std::atomic<std::array<ShardLock, core::shard_count>*> shards_ = nullptr;
};

extern AdapterLock adapter_lock;

// Holds the adapter's lock, if that can be had.
class AdapterGuard {
 public:
  AdapterGuard() = default;
  AdapterGuard(const AdapterGuard&) = delete;
  ~AdapterGuard() {
    if (is_held_) adapter_lock.unlock();
  }
  explicit operator bool() const { return is_held_; }

 private:
  bool is_held_ = adapter_lock.lock();
};

}  // namespace urnic::runtime
