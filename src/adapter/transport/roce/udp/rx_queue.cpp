#include "adapter/transport/roce/udp/rx_queue.hpp"

#include <mutex>

namespace urnic::udp {
namespace {

using core::Polled;

// A shard that lets others poll so often has stopped polling: some hundreds of microseconds.
constexpr uint64_t polls_to_wait_for_a_shard = 512;

}  // namespace

RxQueue::RxQueue(Receiver& receiver, uint16_t nominal_port, Drains& drains, FindShard find_shard)
    : receiver_(receiver),
      nominal_port_(nominal_port),
      drains_(drains),
      find_shard_(std::move(find_shard)) {}

void RxQueue::use_socket(Family family, base::Descriptor socket, const Address& address) {
  const DeferredRelease release(socket);
  sockets_[family] = {std::move(socket), address, release};
}

void RxQueue::note_sends(Reader& reader) {
  for (const Family family : families) {
    uint64_t& idle_polls = sockets_[family].idle_polls;
    if (std::exchange(reader.has_sent_[family], false))
      idle_polls = std::min<uint64_t>(idle_polls, 1);
  }
}

bool RxQueue::is_idle() const {
  return waiting_.empty() && std::ranges::all_of(sockets_, [](const Socket& socket) {
           return socket.idle_polls >= base::polls_until_idle;
         });
}

void RxQueue::note_empty(Socket& socket) {
  std::atomic<uint32_t>& drains = drains_[socket.address.family()];
  drains.store(drains.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
}

bool RxQueue::receive(bool reads_all, bool thorough) {
  bool received = !waiting_.empty();
  while (!waiting_.empty()) {
    receiver_.deliver(waiting_.front().batch);
    spare_.splice(spare_.begin(), waiting_, waiting_.begin());
  }
  for (Socket& socket : sockets_) {
    if (socket.descriptor && (reads_all || base::is_poll_due(socket.idle_polls)) &&
        receive_from(socket, thorough)) {
      received = true;
    } else {
      ++socket.idle_polls;
    }
  }
  return received;
}

// After an empty poll one batch is probably all that has come, and the program is waiting for it.
bool RxQueue::receive_from(Socket& socket, bool thorough) {
  const unsigned wanted = thorough || socket.idle_polls == 0 ? max_batches_at_once : 1;
  unsigned taken = 0;
  while (taken < wanted && receiver_.receive(socket.descriptor, socket.address, socket.release))
    ++taken;
  if (taken < wanted) note_empty(socket);
  if (taken != 0) socket.idle_polls = taken < wanted ? 1 : 0;
  return taken != 0;
}

Polled RxQueue::take(Reader& reader) {
  if (!lock_.lock_until(never)) return Polled::declined;
  const std::lock_guard guard(lock_, std::adopt_lock);
  shards_[reader.shard_] = {++polls_, std::this_thread::get_id()};
  note_sends(reader);
  const Polled polled = take_waiting(reader);
  return polled != Polled::nothing ? polled : take_from_sockets(reader);
}

bool RxQueue::is_polled_by_another_thread(uint8_t shard) const {
  const ShardState& state = shards_[shard];
  return state.latest_poll != 0 && polls_ - state.latest_poll <= polls_to_wait_for_a_shard &&
         state.thread != std::this_thread::get_id();
}

Polled RxQueue::take_waiting(Reader& reader) {
  for (auto entry = waiting_.begin(); entry != waiting_.end(); ++entry) {
    if (entry->shard == reader.shard_) {
      spare_.splice(spare_.begin(), reader.held_);
      reader.held_.splice(reader.held_.end(), waiting_, entry);
      return Polled::worked;
    }
    if (!is_polled_by_another_thread(entry->shard)) return Polled::declined;
  }
  return Polled::nothing;
}

Polled RxQueue::take_from_sockets(Reader& reader) {
  if (reader.held_.empty()) {
    // The other shards have yet to take what has been read for them.
    if (spare_.empty()) return Polled::nothing;
    reader.held_.splice(reader.held_.end(), spare_, spare_.begin());
  }
  for (Socket& socket : sockets_) {
    const bool is_due = socket.descriptor && base::is_poll_due(socket.idle_polls);
    ++socket.idle_polls;
    if (!is_due) continue;
    if (!reader.batch().read(socket.descriptor, socket.address, nominal_port_, socket.release)) {
      note_empty(socket);
      continue;
    }
    socket.idle_polls = 1;
    reader.held_.front().number = ++reads_;
    const uint8_t shard = find_shard_(reader.batch().front());
    if (shard == reader.shard_) return Polled::worked;
    pass_on(reader, shard);
    return is_polled_by_another_thread(shard) ? Polled::nothing : Polled::declined;
  }
  // Only the general path marks the wire as idle.
  return is_idle() ? Polled::declined : Polled::nothing;
}

void RxQueue::pass_on(Reader& reader, uint8_t shard) {
  Entry& entry = reader.held_.front();
  entry.shard = shard;
  const auto later = std::ranges::upper_bound(waiting_, entry.number, {}, &Entry::number);
  waiting_.splice(later, reader.held_);
}

void RxQueue::decline(Reader& reader) {
  const std::lock_guard guard(lock_);
  pass_on(reader, 0);
}

}  // namespace urnic::udp
