// Runs the progress engine on a real thread, which sleeps in ppoll.
#pragma once

#include <thread>

#include "adapter/runtime/engine/progress.hpp"
#include "base/lock.hpp"
#include "base/poller.hpp"

namespace urnic::runtime {

class ProgressThread final : public Progress {
 public:
  ProgressThread(base::Lock& lock, core::Nic& nic, base::Poller& poller, transport::Wire& wire,
                 direct::ChannelSet& channels, fabric::SharedState& shared_state);
  // Must be called without the lock.
  ~ProgressThread();

 private:
  void lock() override { lock_.lock(); }
  bool try_lock() override { return lock_.try_lock_for(0ns); }
  void unlock() override { lock_.unlock(); }
  WakeCause sleep(const Sleep& plan, const std::array<int, 2>& sockets) override;
  void wake() override { wake_ups_.post(); }
  void dispatch() override { poller_.dispatch(); }

  base::Lock& lock_;
  base::Poller& poller_;
  base::Semaphore wake_ups_{base::Semaphore::Blocking::no};
  std::thread thread_;
};

}  // namespace urnic::runtime
