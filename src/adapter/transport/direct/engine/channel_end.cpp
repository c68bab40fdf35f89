// Bytes move through a mapping where there is one, or else by cross-memory attach. The two
// processes split a long copy between them.
#include "adapter/transport/direct/engine/channel_end.hpp"

namespace urnic::direct {
namespace {

using State = SplitCopy::State;

// Below this, a second system call costs more than a second core saves.
constexpr size_t min_shared_copy_bytes = 128 * 1024;

// A helper that takes longer has been stopped, or has lost its core.
constexpr Duration helper_timeout = 10ms;

// Below this, the system calls for a region's partial pages cost more than its mapping saves.
constexpr size_t min_partly_mapped_bytes = 64 * 1024;

#if defined(__x86_64__)
constexpr bool stores_keep_their_order = true;
#else
constexpr bool stores_keep_their_order = false;
#endif

iovec part_of(const iovec& whole, size_t begin, size_t end) {
  return {static_cast<std::byte*>(whole.iov_base) + begin, end - begin};
}

base::Range range_of(const iovec& piece) {
  return {address_of(piece.iov_base), address_of(piece.iov_base) + piece.iov_len};
}

bool copy_here(Direction direction, const core::Segments& local, const core::Segments& remote) {
  return direction == Direction::write ? core::dma::copy(local, remote)
                                       : core::dma::copy(remote, local);
}

}  // namespace

bool CopyInProgress::has_ended() const {
  const std::shared_ptr<PeerProcess> peer = peer_.lock();
  return !peer || peer->has_closed || signals_->copy.load() != seen_;
}

void CopyInProgress::wait() const {
  peer_.lock()->wait([this] { return has_ended(); }, std::nullopt);
}

void ChannelEnd::ring_sleeper() const {
  if (theirs_.wants_doorbell.exchange(false)) peer_->send_doorbell();
}

// If the offer is unchanged after its descriptor has been opened, the descriptor was the right one.
std::optional<fabric::EventOffer::Value> ChannelEnd::take_offer(uint16_t index) {
  using enum fabric::EventOffer::State;
  fabric::EventOffer& offer = shared_state().event_offer(index);
  const fabric::EventOffer::Value seen = offer.load();
  if (seen.state != open || !peer_->open_event(seen.channel, offer.descriptor) ||
      !offer.move(seen, taken)) {
    return std::nullopt;
  }
  return {{taken, seen.channel}};
}

void ChannelEnd::post_event(uint16_t index, fabric::EventOffer::Value taken) {
  peer_->post_event();
  shared_state().event_offer(index).move(taken, fabric::EventOffer::State::posted);
}

std::byte* ChannelEnd::mapping_of(const Remote& remote) {
  if (remote.backing == nullptr) return nullptr;
  return mapping_of(remote.backing, range_of(remote.segments.pieces().front()));
}

CopyResult ChannelEnd::copy(Direction direction, const core::Segments& local,
                            const Remote& remote) {
  assert(is_guarded() && local.size() == remote.segments.size());
  if (peer_->is_self) {
    return copy_here(direction, local, remote.segments) ? CopyResult::copied : CopyResult::failed;
  }
  if (std::byte* mapping = mapping_of(remote)) {
    const core::Segments seen({mapping, remote.segments.pieces().front().iov_len});
    return copy_here(direction, local, seen) ? CopyResult::mapped : CopyResult::failed;
  }
  if (peer_->forbids_copies) return CopyResult::forbidden;
  if (!local.is_plain() || !remote.segments.is_plain() || !shared_state()->is_alive() ||
      shared_state()->is_swapping.load(std::memory_order_acquire)) {
    return CopyResult::failed;
  }
  if (const auto result = copy_mostly_mapped(direction, local, remote)) return *result;
  return attach(direction, local, remote.segments);
}

std::optional<CopyResult> ChannelEnd::copy_mostly_mapped(Direction direction,
                                                         const core::Segments& local,
                                                         const Remote& remote) {
  if (remote.backing == nullptr) return std::nullopt;
  const base::Range whole = range_of(remote.segments.pieces().front());
  const base::Range middle = whole.within(remote.backing->bytes);
  if (middle.size() < min_partly_mapped_bytes) return std::nullopt;
  std::byte* mapping = peer_->map(*remote.backing, middle.begin);
  if (mapping == nullptr) return std::nullopt;

  const auto local_part = [&](base::Range part) {
    return local.slice(part.begin - whole.begin, part.size());
  };
  const auto attach_edge = [&](base::Range edge) {
    std::atomic_thread_fence(std::memory_order_release);
    const core::Segments there({pointer_at(edge.begin), edge.size()});
    return edge.empty() || attach(direction, local_part(edge), there) == CopyResult::copied;
  };
  const bool copied =
      attach_edge({whole.begin, middle.begin}) &&
      copy_here(direction, local_part(middle), core::Segments({mapping, middle.size()})) &&
      attach_edge({middle.end, whole.end});
  return copied ? CopyResult::mapped : CopyResult::failed;
}

CopyResult ChannelEnd::attach(Direction direction, const core::Segments& local,
                              const core::Segments& remote) {
  const bool can_be_shared = local.pieces().size() == 1 && remote.pieces().size() == 1 &&
                             local.size() >= min_shared_copy_bytes &&
                             ours_.split.state.load(std::memory_order_acquire) != State::taken;
  return can_be_shared ? attach_split(direction, local.pieces()[0], remote.pieces()[0])
                       : attach_in_order(direction, local, remote);
}

// This side copies the first half, and then the second too unless the other side has taken it.
CopyResult ChannelEnd::attach_split(Direction direction, const iovec& local, const iovec& remote) {
  const size_t size = local.iov_len;
  const size_t half = round_up(size / 2, base::page_bytes());
  const size_t tail = size - core::tail_bytes;
  SplitCopy& split = ours_.split;
  split.helper_writes = direction == Direction::read;
  split.helpers_part = part_of(remote, half, tail);
  split.owners_address = part_of(local, half, tail).iov_base;
  split.state.store(State::open, std::memory_order_release);
  ring();

  // A reader fetches the tail now and stores it last, which saves it a system call.
  std::array<std::byte, core::tail_bytes> kept{};
  const std::array here{part_of(local, 0, half), iovec{kept.data(), kept.size()}};
  const std::array there{part_of(remote, 0, half), part_of(remote, tail, size)};
  const size_t pieces = direction == Direction::read ? 2 : 1;
  const CopyResult front = peer_->copy(direction, {here.data(), pieces}, {there.data(), pieces});
  State state = State::open;
  if (!split.state.compare_exchange_strong(state, State::none)) {
    peer_->wait([&] { return (state = split.state.load()) != State::taken; }, helper_timeout);
  }
  if (front != CopyResult::copied) return front;
  if (state == State::taken) return CopyResult::failed;
  if (state == State::done && direction == Direction::read) {
    return core::dma::scatter(kept, core::Segments(part_of(local, tail, size)))
               ? CopyResult::copied
               : CopyResult::failed;
  }

  const size_t rest = state == State::done ? tail : half;
  std::atomic_thread_fence(std::memory_order_release);
  return attach_in_order(direction, core::Segments(part_of(local, rest, size)),
                         core::Segments(part_of(remote, rest, size)));
}

std::optional<CopyInProgress> ChannelEnd::copy_within(CopyScope scope) const {
  const uint64_t seen = theirs_.copy.load();
  if (!scope.overlaps(seen)) return std::nullopt;
  return CopyInProgress(peer_, theirs_, seen);
}

// The other side has checked both keys under its own CopyGuard. Ours keeps it from freeing its
// buffer if it stops waiting for us.
bool ChannelEnd::take_split_copy() {
  if (peer_->forbids_copies) return false;
  const CopyGuard guard(*this, {});
  SplitCopy& split = theirs_.split;
  State state = State::open;
  if (!split.state.compare_exchange_strong(state, State::taken)) return false;
  const iovec local = split.helpers_part;
  const iovec remote{split.owners_address, local.iov_len};
  const bool copied = local.iov_len <= max_copy_bytes && shared_state()->is_alive() &&
                      peer_->copy(split.helper_writes != 0 ? Direction::write : Direction::read,
                                  {&local, 1}, {&remote, 1}) == CopyResult::copied;
  split.state.store(copied ? State::done : State::none, std::memory_order_release);
  return true;
}

// The tail must land last. The kernel copies the pieces in order, but with no barrier between them.
CopyResult ChannelEnd::attach_in_order(Direction direction, const core::Segments& local,
                                       const core::Segments& remote) {
  const size_t size = local.size();
  if (size <= core::tail_bytes) return peer_->copy(direction, local.pieces(), remote.pieces());
  if constexpr (stores_keep_their_order) {
    const bool writes = direction == Direction::write;
    const core::Segments target = (writes ? remote : local).with_tail_apart();
    return peer_->copy(direction, (writes ? local : target).pieces(),
                       (writes ? target : remote).pieces());
  }
  const size_t body = size - core::tail_bytes;
  const CopyResult result =
      peer_->copy(direction, local.slice(0, body).pieces(), remote.slice(0, body).pieces());
  if (result != CopyResult::copied) return result;
  std::atomic_thread_fence(std::memory_order_release);
  return peer_->copy(direction, local.slice(body, core::tail_bytes).pieces(),
                     remote.slice(body, core::tail_bytes).pieces());
}

}  // namespace urnic::direct
