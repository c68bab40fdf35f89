#include "adapter/runtime/adapter_lock.hpp"

#include <algorithm>

// Defined only in a program built with ThreadSanitizer.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" [[gnu::weak, gnu::visibility("default")]] void __tsan_acquire(void* address);
extern "C" [[gnu::weak, gnu::visibility("default")]] void __tsan_release(void* address);
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

namespace urnic::runtime {

constinit AdapterLock adapter_lock;

bool AdapterLock::allows_shards() {
#ifdef __SANITIZE_THREAD__
  return true;
#else
  return __tsan_acquire == nullptr;
#endif
}

bool AdapterLock::is_partly_held_by_this_thread() const {
  const auto* shards = shards_.load();
  return shards != nullptr &&
         std::ranges::any_of(*shards, &base::Lock::is_held_by_this_thread, &ShardLock::lock);
}

bool AdapterLock::lock_until(Time deadline) {
  // The thread that holds our own lock may be waiting for a shard that this one holds.
  if (!own_.try_lock_in_turn() && (is_partly_held_by_this_thread() || !own_.lock_until(deadline)))
    return false;
  for (uint8_t index = 1; index < shards_used_; ++index) {
    if (of_shard(index).lock_until(deadline)) continue;
    release(index);
    return false;
  }
  if (!allows_shards()) __tsan_acquire(this);
  return true;
}

void AdapterLock::unlock() {
  if (!allows_shards()) __tsan_release(this);
  release(shards_used_);
}

void AdapterLock::release(uint8_t shards) {
  for (uint8_t index = 1; index < shards; ++index) of_shard(index).unlock();
  own_.unlock();
}

void AdapterLock::make_shard_locks() {
  if (shards_ == nullptr) shards_ = new std::array<ShardLock, core::shard_count>;
}

void AdapterLock::use_shards(uint8_t count) {
  for (; shards_used_ < count; ++shards_used_) of_shard(shards_used_).lock();
}

void AdapterLock::abandon_shards() {
  for (uint8_t index = 1; index < shards_used_; ++index) of_shard(index).abandon();
  shards_used_ = 1;
  shards_ = nullptr;
}

void AdapterLock::abandon_own_locks() {
  if (own_.is_held_by_this_thread()) own_.abandon();
  auto* shards = shards_.load();
  if (shards == nullptr) return;
  for (ShardLock& shard : *shards) {
    if (shard.lock.is_held_by_this_thread()) shard.lock.abandon();
  }
}

}  // namespace urnic::runtime
