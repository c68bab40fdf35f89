// A process's TCP connections: owns them, and finds those that have something to do.
#pragma once

#include <deque>
#include <unordered_map>

#include "adapter/diagnostics/faults/stream_faults.hpp"
#include "adapter/transport/iwarp/tcp/socket.hpp"

namespace urnic::tcp {

class SocketSet {
 public:
  // `capture` may be null.
  SocketSet(base::Scheduler& scheduler, trace::Capture* capture);

  // The pipe lasts until it has been closed.
  iwarp::Pipe& adopt(base::Descriptor descriptor, const protocol::Flow& flow, bool is_active);

  // Readable when serve() has work. -1 while the link is down.
  int descriptor() const { return link_is_up_ ? poller_.descriptor() : -1; }
  // Returns whether there was any work. Unless `thorough`, idle connections are seldom polled.
  bool serve(bool thorough);

  // Sends what has been held back, and lets the readers go on.
  void flush();
  void set_ticking(bool is_ticking);
  // These two need only the shard's lock.
  bool has_short_path(uint8_t shard) const { return shards_[shard].allows_short_path; }
  core::Polled poll_short(uint8_t index);

  // While the link is down, nothing is read or written.
  bool link_is_up() const { return link_is_up_; }
  void set_link(bool up);
  // From now on, every frame passes through `injector`.
  void inject(faults::StreamFaults& injector) { injector_ = &injector; }

  void flush_at_exit();
  // In a forked child.
  void abandon() { poller_.abandon(); }

 private:
  friend class Socket;

  void note_activity(Socket& socket);
  void destroy_later(Socket& socket);
  static core::Polled resume_short(SocketShard& shard);
  core::Polled serve_ready(SocketShard& shard);

  base::Scheduler& scheduler_;
  trace::Capture* capture_;
  faults::StreamFaults* injector_ = nullptr;
  base::Poller poller_;
  std::deque<SocketShard> shards_;
  std::unordered_map<int, Socket*> by_descriptor_;
  std::unordered_map<Socket*, std::unique_ptr<Socket>> sockets_;
  std::vector<Socket*> finished_;
  base::Task destroy_task_;
  bool link_is_up_ = true;
  bool is_ticking_ = false;
  PollPlanner planner_;                   // Of the general path.
  std::atomic<bool> wants_scan_ = false;  // The short path has seen a socket that it may not serve.
};

}  // namespace urnic::tcp
