// What the connections of one shard share, so that its threads serve them with only its lock.
#pragma once

#include <atomic>
#include <list>
#include <thread>

#include "adapter/core/post_gatherer.hpp"
#include "adapter/transport/iwarp/tcp/buffer.hpp"
#include "base/poller.hpp"

namespace urnic::tcp {

class Socket;

// Chooses what a poll looks at. Reading the only busy connection without asking epoll first saves a
// system call for each message.
class PollPlanner {
 public:
  // Counts a poll, and returns whether it is to look at anything.
  bool is_due() { return base::is_poll_due(++polls_ - active_at_poll_); }
  // The connection to read, or null if epoll is to be asked.
  Socket* busy_socket() const {
    const bool is_busy =
        streak_ == long_streak && polls_ - active_at_poll_ < base::polls_until_idle;
    return is_busy && polls_ % epoll_interval != 0 ? last_active_ : nullptr;
  }

  void note_activity(Socket& socket) {
    active_at_poll_ = polls_;
    streak_ = last_active_ == &socket ? std::min(streak_ + 1, long_streak) : 0;
    last_active_ = &socket;
  }
  void forget(const Socket& socket) {
    if (last_active_ == &socket) last_active_ = nullptr;
  }

 private:
  static constexpr uint32_t long_streak = 8;
  static constexpr uint64_t epoll_interval = 16;

  Socket* last_active_ = nullptr;
  uint32_t streak_ = 0;  // How many reads and writes in a row were on `last_active_`.
  uint64_t polls_ = 0;
  uint64_t active_at_poll_ = 0;
};

struct alignas(false_sharing_bytes) SocketShard {
  explicit SocketShard(const base::Scheduler& clock) : gatherer(clock) {}

  Buffer::Spare spare_in;
  Buffer::Spare spare_out;
  PollPlanner planner;
  core::PostGatherer gatherer;
  std::list<Socket*> unfinished;  // They hold bytes back, or their reader has more to do.
  bool allows_short_path = false;
  bool is_short = false;  // The thread holds only this shard's lock.

  // Other shards read these, to find out whether this one needs the general path.
  alignas(false_sharing_bytes) std::atomic<Time> unfinished_since = never;
  std::atomic<Time> polled_at{};
  std::atomic<std::thread::id> polled_by;
};

}  // namespace urnic::tcp
