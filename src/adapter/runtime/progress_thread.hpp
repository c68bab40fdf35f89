// Runs the progress engine on a real thread, which sleeps in ppoll.
#pragma once

#include <thread>

#include "adapter/runtime/adapter_lock.hpp"
#include "adapter/runtime/engine/progress.hpp"
#include "base/poller.hpp"

namespace urnic::runtime {

class ProgressThread final : public Progress {
 public:
  ProgressThread(core::Nic& nic, base::Poller& poller, transport::Wire& wire,
                 direct::ChannelSet& channels, fabric::SharedState& shared_state);
  // Must be called without the lock.
  ~ProgressThread();

 private:
  void lock() override { adapter_lock.lock(); }
  bool try_lock() override { return adapter_lock.try_lock_for(0ns); }
  void unlock() override { adapter_lock.unlock(); }
  bool try_lock_shard(uint8_t index) override { return adapter_lock.of_shard(index).try_lock(); }
  void unlock_shard(uint8_t index) override { adapter_lock.of_shard(index).unlock(); }
  WakeCause sleep(const Sleep& plan, const std::array<int, 2>& sockets) override;
  void wake() override { wake_ups_.post(); }
  void dispatch() override { poller_.dispatch(); }

  base::Poller& poller_;
  base::Semaphore wake_ups_{base::Semaphore::Blocking::no};
  std::thread thread_;
};

}  // namespace urnic::runtime
