// Runs the progress engine on a real thread, which sleeps in ppoll.
#pragma once

#include <thread>

#include "adapter/runtime/adapter_lock.hpp"
#include "adapter/runtime/engine/progress.hpp"
#include "base/poller.hpp"
#include "fabric/membership.hpp"

namespace urnic::runtime {

class ProgressThread final : public Progress {
 public:
  ProgressThread(core::Nic& nic, base::Poller& poller, transport::Wire& wire,
                 direct::ChannelSet& channels, const fabric::Membership& membership,
                 std::function<void()> on_descriptors_closed);
  // Must be called without the lock.
  ~ProgressThread();

  // Needs the lock. The thread ends when it next wakes, and touches nothing.
  void abandon() { stopping_ = true; }

 private:
  void lock() override;
  bool try_lock() override;
  void unlock() override { adapter_lock.unlock(); }
  bool try_lock_shard(uint8_t index) override { return adapter_lock.of_shard(index).try_lock(); }
  void unlock_shard(uint8_t index) override { adapter_lock.of_shard(index).unlock(); }
  WakeCause sleep(const Sleep& plan, const std::array<int, 2>& sockets) override;
  void wake() override { wake_ups_.post(); }
  void dispatch() override { poller_.dispatch(); }

  bool check_descriptors();

  base::Poller& poller_;
  const fabric::Membership& membership_;
  std::function<void()> on_descriptors_closed_;
  YieldTuner yields_;
  uint32_t spins_ = 0;
  Time descriptors_checked_at_{};
  base::Semaphore wake_ups_{base::Semaphore::Blocking::no};
  std::thread thread_;
};

}  // namespace urnic::runtime
