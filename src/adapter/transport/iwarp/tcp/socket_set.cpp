#include "adapter/transport/iwarp/tcp/socket_set.hpp"

namespace urnic::tcp {
namespace {

using core::Polled;

// A shard that has not polled for so long, or has left its work for so long, needs help.
constexpr Duration max_poll_gap = 1ms;
constexpr Duration max_unfinished_time = 40us;

}  // namespace

SocketSet::SocketSet(base::Scheduler& scheduler, trace::Capture* capture)
    : scheduler_(scheduler), capture_(capture), destroy_task_(scheduler, [this] {
        for (Socket* socket : std::exchange(finished_, {})) sockets_.erase(socket);
      }) {
  while (shards_.size() < core::shard_count) shards_.emplace_back(scheduler);
}

iwarp::Pipe& SocketSet::adopt(base::Descriptor descriptor, const protocol::Flow& flow,
                              bool is_active) {
  const int number = descriptor.get();
  auto socket = std::make_unique<Socket>(*this, std::move(descriptor), flow, is_active);
  Socket* place = socket.get();
  sockets_.emplace(place, std::move(socket));
  by_descriptor_[number] = place;
  return *place;
}

bool SocketSet::serve(bool thorough) {
  if (!link_is_up_ || sockets_.empty()) return false;
  if (thorough || wants_scan_.load(std::memory_order_relaxed)) {
    wants_scan_.store(false, std::memory_order_relaxed);
    return poller_.dispatch();
  }
  if (!planner_.is_due()) return false;
  Socket* busy = planner_.busy_socket();
  return busy != nullptr ? busy->serve() : poller_.dispatch();
}

void SocketSet::flush() {
  for (SocketShard& shard : shards_) {
    if (shard.gatherer.in_burst()) shard.gatherer.end_burst();
    for (size_t left = shard.unfinished.size(); left != 0 && !shard.unfinished.empty(); --left)
      shard.unfinished.front()->resume();
  }
}

// A capture and a fault plan see all frames in one order.
void SocketSet::set_ticking(bool is_ticking) {
  is_ticking_ = is_ticking;
  const bool allowed = is_ticking && link_is_up_ && capture_ == nullptr && injector_ == nullptr;
  for (size_t index = 1; index < shards_.size(); ++index)
    shards_[index].allows_short_path = allowed;
}

Polled SocketSet::resume_short(SocketShard& shard) {
  Polled result = Polled::nothing;
  for (size_t left = shard.unfinished.size(); left != 0 && result != Polled::declined; --left)
    result |= shard.unfinished.front()->resume_short();
  return result;
}

// Also finds out whether other shards need the general path.
Polled SocketSet::serve_ready(SocketShard& shard) {
  const Time now = scheduler_.now();
  shard.polled_at.store(now, std::memory_order_relaxed);
  shard.polled_by.store(std::this_thread::get_id(), std::memory_order_relaxed);
  const auto helps_itself = [now](const SocketShard& other) {
    return now - other.polled_at.load(std::memory_order_relaxed) < max_poll_gap &&
           other.polled_by.load(std::memory_order_relaxed) != std::this_thread::get_id();
  };
  Polled result = Polled::nothing;
  poller_.for_each_ready([&](int descriptor) {
    const auto found = by_descriptor_.find(descriptor);
    if (found == by_descriptor_.end()) return;
    if (&found->second->shard() == &shard) {
      result |= found->second->serve_short();
    } else if (!helps_itself(found->second->shard())) {
      wants_scan_.store(true, std::memory_order_relaxed);
      result = Polled::declined;
    }
  });
  for (const SocketShard& other : shards_) {
    const Time since = other.unfinished_since.load(std::memory_order_relaxed);
    if (&other != &shard && since < now - max_unfinished_time && !helps_itself(other))
      return Polled::declined;
  }
  return result;
}

Polled SocketSet::poll_short(uint8_t index) {
  SocketShard& shard = shards_[index];
  if (shard.gatherer.in_burst()) shard.gatherer.end_burst();
  Polled result = resume_short(shard);
  if (result == Polled::declined || sockets_.empty() || !shard.planner.is_due()) return result;
  Socket* busy = shard.planner.busy_socket();
  const Polled served = busy != nullptr ? busy->serve_short() : serve_ready(shard);
  result |= served;
  if (served == Polled::worked) result |= resume_short(shard);
  return result;
}

void SocketSet::note_activity(Socket& socket) {
  socket.shard().planner.note_activity(socket);
  if (!socket.shard().is_short) planner_.note_activity(socket);
}

void SocketSet::destroy_later(Socket& socket) {
  planner_.forget(socket);
  finished_.push_back(&socket);
  destroy_task_.schedule();
}

void SocketSet::set_link(bool up) {
  link_is_up_ = up;
  set_ticking(is_ticking_);
  for (const auto& [place, socket] : sockets_) socket->serve();
}

void SocketSet::flush_at_exit() {
  if (!link_is_up_) return;
  for (const auto& [place, socket] : sockets_) socket->flush_at_exit();
}

}  // namespace urnic::tcp
