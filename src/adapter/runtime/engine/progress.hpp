// Decides which thread runs the adapter, when its progress thread sleeps, and who wakes it.
//
// A hand-off between threads costs ten microseconds, so a thread that posts or polls does the work
// itself, and the progress thread does it only when the program does not. While the program keeps
// polling, the progress thread wakes on a slow tick to check that it still does. Otherwise it
// sleeps on the sockets and doorbells.
//
// Everything here but `tick_is_owed_` is guarded by the adapter's lock, and a ShardPoller by the
// lock of its shard.
#pragma once

#include "adapter/runtime/engine/yield_tuner.hpp"
#include "adapter/transport/direct/engine/channel_set.hpp"
#include "adapter/transport/wire_transport.hpp"

namespace urnic::runtime {

class Progress;

// The polls of one shard's CQs.
class alignas(false_sharing_bytes) ShardPoller {
 public:
  // The usual poll of an idle CQ, with no call. If this returns true, nothing else is to be done.
  [[gnu::always_inline]] bool finds_nothing(const core::CompletionQueue& cq) {
    if (!cq.empty() || !cq.is_plain() || count_poll() >= check_at_ || channels_->has_news() ||
        (empty_polls_ + 1) % max_polls_between_yields == 0) {
      return false;
    }
    ++empty_polls_;
    return true;
  }
  // The short path of any other poll. Returns false if the general path has to poll.
  [[gnu::always_inline]] inline bool poll_short(const core::CompletionQueue& cq);
  // The end of any poll. Returns whether the caller should let other threads run.
  [[gnu::always_inline]] inline bool note_result(bool found_completions);
  YieldTuner& yields() { return yields_; }

 private:
  friend class Progress;

  static constexpr uint64_t completions_between_polls = 4;

  uint64_t count_poll() {
    const uint64_t count = polls() + 1;
    polls_.store(count, std::memory_order_relaxed);
    return count;
  }
  uint64_t polls() const { return polls_.load(std::memory_order_relaxed); }
  // Requests that complete as they are posted can keep a CQ from ever being empty. Incoming
  // requests must be served all the same.
  bool is_overdue() const { return shard_->completions >= overdue_at_; }
  void note_progress() { overdue_at_ = shard_->completions + completions_between_polls; }

  Progress* progress_ = nullptr;
  core::Shard* shard_ = nullptr;
  direct::ShardChannels* channels_ = nullptr;
  std::atomic<uint64_t> polls_ = 0;  // Other shards read it.
  uint64_t overdue_at_ = 0;
  uint32_t empty_polls_ = 0;
  YieldTuner yields_;

  // The counts of polls at which it next looks beyond its channels, helps other shards, sorts its
  // channels, and reads an idle wire.
  uint64_t check_at_ = 0;
  uint64_t help_at_ = 0;
  uint64_t cool_at_ = 0;
  uint64_t wire_at_ = 0;
  uint64_t completions_at_read_ = 0;
  uint32_t checks_ = 0;
  uint32_t help_interval_ = 1;
  std::array<uint64_t, core::shard_count> others_polls_{};  // As it last saw them.

  uint64_t polls_seen_by_thread_ = 0;
};

class Progress {
 public:
  // Called by the program's threads.

  ShardPoller& poller_of(const core::CompletionQueue& cq) {
    return pollers_[cq.shard() != nullptr ? cq.shard()->index : 0];
  }
  // The general path's start and end of a poll. The second returns whether to let other threads
  // run.
  void poll(const core::CompletionQueue& cq);
  bool note_poll(const core::CompletionQueue& cq, bool found_completions);
  // The program has armed a CQ, and may be about to sleep.
  void note_arming();
  // The end of any call that may have given the engines work.
  void finish_call();

 protected:
  struct Sleep {
    Time until;  // Time{} means not at all.
    bool watches_sockets;
    bool spins = false;  // It has found no work, and waits for more without sleeping.
  };

  enum class WakeCause : uint8_t { poller, tick, other };

  Progress(core::Nic& nic, transport::Wire& wire, direct::ChannelSet& channels);
  ~Progress() = default;

  // The body of the progress thread. It returns once `stopping_` is set and the thread is woken.
  void run();

  // What the operating system, or the simulator, provides.
  virtual void lock() = 0;
  virtual bool try_lock() = 0;
  virtual void unlock() = 0;
  virtual bool try_lock_shard(uint8_t index) = 0;
  virtual void unlock_shard(uint8_t index) = 0;
  // Doorbells, control sockets and wake() end every sleep, and the wire's `sockets` only some.
  virtual WakeCause sleep(const Sleep& plan, const std::array<int, 2>& sockets) = 0;
  virtual void wake() = 0;
  // Reads the doorbells and control sockets that are ready.
  virtual void dispatch() = 0;

  bool stopping_ = false;

 private:
  friend class ShardPoller;

  enum class Scan : bool { busy_sockets, everything };

  struct ProgressMade {
    bool on_channels = false;
    bool on_packets = false;
    bool on_tasks = false;

    bool any() const { return on_channels || on_packets || on_tasks; }
  };

  // What the program has done since the progress thread last looked.
  struct Activity {
    uint64_t polls = 0;  // In all.
    bool has_polled = false;
    bool awaits_completion = false;
  };

  // These three need only the lock of the poller's shard. They return false if the general path has
  // work to do.
  [[gnu::noinline]] bool check(ShardPoller& poller, const core::CompletionQueue& cq);
  bool poll_wire_short(ShardPoller& poller, const core::CompletionQueue& cq);
  bool help_other_shards(ShardPoller& poller);
  void hasten_checks();
  uint64_t total_polls() const;
  Activity take_activity();

  [[gnu::noinline]] bool poll_all();
  bool run_scheduler(Scan scan);
  ProgressMade poll_transports(Scan scan);

  void hand_over();
  void wake_thread();

  WakeCause take_lock(WakeCause cause);
  Sleep step(WakeCause cause);
  Sleep plan_sleep(bool worked, bool served_a_peer, bool completed);

  core::Nic& nic_;
  transport::Wire& wire_;
  direct::ChannelSet& channels_;

  // What the program has been doing.
  std::array<ShardPoller, core::shard_count> pollers_;
  uint64_t scheduler_polls_ = 0;
  uint64_t polls_at_arming_ = 0;
  // Since the progress thread's last step.
  uint32_t batches_polled_ = 0;
  uint32_t calls_made_ = 0;

  // The progress thread's state.

  Time program_active_at_{};
  Time polling_since_ = never;
  Time spin_until_{};
  Time recheck_rings_at_ = never;
  unsigned steps_on_sockets_ = 0;  // How many more times it sleeps on the sockets, not the tick.
  Sleep sleep_{Time{}, true};
  std::atomic<bool> tick_is_owed_ = false;
};

// A poll of shared memory is so quick that a reply from another core is worth many of them.
inline bool ShardPoller::note_result(bool found_completions) {
  empty_polls_ = found_completions ? 0 : empty_polls_ + 1;
  if (found_completions) return false;
  return progress_->wire_.is_idle() ? empty_polls_ % max_polls_between_yields == 0
                                    : yields_.is_due(empty_polls_);
}

inline bool ShardPoller::poll_short(const core::CompletionQueue& cq) {
  if (!cq.is_plain() || (count_poll() >= check_at_ && !progress_->check(*this, cq))) [[unlikely]]
    return false;
  if (!cq.empty() && !is_overdue()) return true;
  const direct::Polled polled =
      channels_->poll_short(empty_polls_ != 0 ? direct::Expect::one : direct::Expect::many);
  if (polled == direct::Polled::declined) [[unlikely]] {
    overdue_at_ = 0;
    return false;
  }
  note_progress();
  if (polled == direct::Polled::worked) empty_polls_ = 0;
  return true;
}

}  // namespace urnic::runtime
