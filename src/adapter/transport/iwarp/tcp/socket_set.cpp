#include "adapter/transport/iwarp/tcp/socket_set.hpp"

namespace urnic::tcp {
namespace {

// Reading the only busy connection without asking epoll first saves a system call for each message.
constexpr uint32_t streak_for_direct_read = 8;
constexpr uint64_t epoll_interval = 16;

}  // namespace

SocketSet::SocketSet(base::Scheduler& scheduler, trace::Capture* capture,
                     faults::StreamFaults* injector)
    : scheduler_(scheduler),
      capture_(capture),
      injector_(injector),
      destroy_task_(scheduler, [this] {
        for (Socket* socket : std::exchange(finished_, {})) sockets_.erase(socket);
      }) {}

iwarp::Pipe& SocketSet::adopt(base::Descriptor descriptor, const protocol::Flow& flow,
                              bool is_active) {
  auto socket = std::make_unique<Socket>(*this, std::move(descriptor), flow, is_active);
  Socket* place = socket.get();
  sockets_.emplace(place, std::move(socket));
  return *place;
}

bool SocketSet::serve(bool thorough) {
  if (!link_is_up_ || sockets_.empty()) return false;
  if (thorough) return poller_.dispatch();
  const uint64_t empty_polls = ++polls_ - active_at_poll_;
  if (!base::is_poll_due(empty_polls)) return false;
  const bool reads_directly =
      streak_ >= streak_for_direct_read && empty_polls < base::polls_until_idle;
  assert(!reads_directly || last_active_ != nullptr);
  if (reads_directly && polls_ % epoll_interval != 0) return last_active_->serve();
  return poller_.dispatch();
}

void SocketSet::note_activity(Socket& socket) {
  active_at_poll_ = polls_;
  streak_ = last_active_ == &socket ? std::min(streak_ + 1, streak_for_direct_read) : 0;
  last_active_ = &socket;
}

void SocketSet::destroy_later(Socket& socket) {
  if (last_active_ == &socket) {
    last_active_ = nullptr;
    streak_ = 0;
  }
  finished_.push_back(&socket);
  destroy_task_.schedule();
}

void SocketSet::set_link(bool up) {
  link_is_up_ = up;
  for (const auto& [place, socket] : sockets_) socket->serve();
}

void SocketSet::flush_at_exit() {
  if (!link_is_up_) return;
  for (const auto& [place, socket] : sockets_) socket->flush_at_exit();
}

}  // namespace urnic::tcp
