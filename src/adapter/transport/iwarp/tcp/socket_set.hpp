// A process's TCP connections: owns them, and finds those that have something to do.
#pragma once

#include <unordered_map>

#include "adapter/diagnostics/faults/stream_faults.hpp"
#include "adapter/transport/iwarp/tcp/socket.hpp"

namespace urnic::tcp {

class SocketSet {
 public:
  // Either pointer may be null.
  SocketSet(base::Scheduler& scheduler, trace::Capture* capture, faults::StreamFaults* injector);

  // The pipe lasts until it has been closed.
  iwarp::Pipe& adopt(base::Descriptor descriptor, const protocol::Flow& flow, bool is_active);

  // Readable when serve() has work. -1 while the link is down.
  int descriptor() const { return link_is_up_ ? poller_.descriptor() : -1; }
  // Returns whether there was any work. Unless `thorough`, idle connections are seldom polled.
  bool serve(bool thorough);

  // While the link is down, nothing is read or written.
  bool link_is_up() const { return link_is_up_; }
  void set_link(bool up);

  void flush_at_exit();
  // In a forked child.
  void abandon() { poller_.abandon(); }

 private:
  friend class Socket;

  void note_activity(Socket& socket);
  void destroy_later(Socket& socket);

  base::Scheduler& scheduler_;
  trace::Capture* capture_;
  faults::StreamFaults* injector_;
  base::Poller poller_;
  Buffer::Spare spare_in_;
  Buffer::Spare spare_out_;
  std::unordered_map<Socket*, std::unique_ptr<Socket>> sockets_;
  std::vector<Socket*> finished_;
  base::Task destroy_task_;
  bool link_is_up_ = true;

  Socket* last_active_ = nullptr;
  uint32_t streak_ = 0;  // How many reads and writes in a row were on `last_active_`.
  uint64_t polls_ = 0;
  uint64_t active_at_poll_ = 0;
};

}  // namespace urnic::tcp
