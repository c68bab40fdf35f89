// How a link moves bytes: through a view where there is one, or else by cross-memory attach, with
// the other side's help if the copy is long.
#include <sys/syscall.h>
#include <unistd.h>

#include "adapter/transport/direct/engine/channel_end.hpp"
#include "base/lock.hpp"

namespace urnic::direct {
namespace {

using Direction = ChannelEnd::Direction;
using Outcome = ChannelEnd::Outcome;
using State = SplitCopy::State;

// Below this, a second system call costs more than a second core saves.
constexpr size_t min_shared_copy_bytes = 128 * 1024;

// A helper that takes longer has been stopped, or has lost its core.
constexpr Duration helper_timeout = 10ms;

// Below this, the system calls for a region's partial pages cost more than its view saves.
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

std::byte* ChannelEnd::mapping_of(const Remote& remote) {
  if (remote.backing == nullptr || !shared_state()->is_alive()) return nullptr;
  const base::Range wanted = range_of(remote.segments.pieces().front());
  if (wanted.within(remote.backing->bytes) != wanted) return nullptr;
  return is_self_ ? pointer_at(wanted.begin) : mappings_.find(*remote.backing, wanted.begin);
}

Outcome ChannelEnd::copy(Direction direction, const core::Segments& local, const Remote& remote) {
  if (is_self_) {
    return copy_here(direction, local, remote.segments) ? Outcome::copied : Outcome::failed;
  }
  if (std::byte* mapping = mapping_of(remote)) {
    const core::Segments seen({mapping, remote.segments.pieces().front().iov_len});
    return copy_here(direction, local, seen) ? Outcome::mapped : Outcome::failed;
  }
  if (forbidden_) return Outcome::forbidden;
  if (local.touches_null_region() || remote.segments.touches_null_region() ||
      !shared_state()->is_alive() || shared_state()->is_swapping.load(std::memory_order_acquire)) {
    return Outcome::failed;
  }
  if (const auto outcome = copy_mostly_mapped(direction, local, remote)) return *outcome;
  return attach(direction, local, remote.segments);
}

std::optional<Outcome> ChannelEnd::copy_mostly_mapped(Direction direction,
                                                      const core::Segments& local,
                                                      const Remote& remote) {
  if (remote.backing == nullptr) return std::nullopt;
  const base::Range whole = range_of(remote.segments.pieces().front());
  const base::Range middle = whole.within(remote.backing->bytes);
  if (middle.size() < min_partly_mapped_bytes) return std::nullopt;
  std::byte* mapping = mappings_.find(*remote.backing, middle.begin);
  if (mapping == nullptr) return std::nullopt;

  const auto local_part = [&](base::Range part) {
    return local.slice(part.begin - whole.begin, part.size());
  };
  const auto attach_edge = [&](base::Range edge) {
    std::atomic_thread_fence(std::memory_order_release);
    const core::Segments there({pointer_at(edge.begin), edge.size()});
    return edge.empty() || attach(direction, local_part(edge), there) == Outcome::copied;
  };
  const bool copied =
      attach_edge({whole.begin, middle.begin}) &&
      copy_here(direction, local_part(middle), core::Segments({mapping, middle.size()})) &&
      attach_edge({middle.end, whole.end});
  return copied ? Outcome::mapped : Outcome::failed;
}

Outcome ChannelEnd::attach(Direction direction, const core::Segments& local,
                           const core::Segments& remote) {
  const bool can_be_shared = local.pieces().size() == 1 && remote.pieces().size() == 1 &&
                             local.size() >= min_shared_copy_bytes &&
                             ours_.split.state.load(std::memory_order_acquire) != State::taken;
  return can_be_shared ? attach_with_help(direction, local.pieces()[0], remote.pieces()[0])
                       : attach_in_order(direction, local, remote);
}

// We copy the front while the back is on offer. If nobody has taken it by then, we copy that too.
Outcome ChannelEnd::attach_with_help(Direction direction, const iovec& local, const iovec& remote) {
  const size_t size = local.iov_len;
  const size_t half = round_up(size / 2, base::page_bytes());
  const size_t tail = size - core::tail_bytes;
  SplitCopy& split = ours_.split;
  split.helper_writes = direction == Direction::read;
  split.helpers_part = part_of(remote, half, tail);
  split.owners_address = part_of(local, half, tail).iov_base;
  split.state.store(State::open, std::memory_order_release);
  ring();

  const Outcome front = call_kernel(direction, std::array{part_of(local, 0, half)},
                                    std::array{part_of(remote, 0, half)});
  State state = State::open;
  if (!split.state.compare_exchange_strong(state, State::none)) state = await_helper();
  if (front != Outcome::copied) return front;
  if (state == State::taken) return Outcome::failed;

  const size_t rest = state == State::done ? tail : half;
  std::atomic_thread_fence(std::memory_order_release);
  return attach_in_order(direction, core::Segments(part_of(local, rest, size)),
                         core::Segments(part_of(remote, rest, size)));
}

State ChannelEnd::await_helper() const {
  const Time end = std::chrono::steady_clock::now() + helper_timeout;
  for (base::Backoff backoff;; backoff.wait()) {
    const State state = ours_.split.state.load(std::memory_order_acquire);
    if (state != State::taken || std::chrono::steady_clock::now() >= end) return state;
  }
}

// The other side has checked both keys, and its visit outlasts the offer. Ours covers the rest.
bool ChannelEnd::take_split_copy() {
  if (forbidden_) return false;
  const CopyGuard guard(*this);
  SplitCopy& split = theirs_.split;
  State state = State::open;
  if (!split.state.compare_exchange_strong(state, State::taken)) return false;
  const iovec local = split.helpers_part;
  const iovec remote{split.owners_address, local.iov_len};
  const bool copied = local.iov_len <= max_copy_bytes && shared_state()->is_alive() &&
                      call_kernel(split.helper_writes != 0 ? Direction::write : Direction::read,
                                  {&local, 1}, {&remote, 1}) == Outcome::copied;
  split.state.store(copied ? State::done : State::none, std::memory_order_release);
  return true;
}

// The kernel copies piece after piece, but with no barrier between them.
Outcome ChannelEnd::attach_in_order(Direction direction, const core::Segments& local,
                                    const core::Segments& remote) {
  const size_t size = local.size();
  if (size <= core::tail_bytes) return call_kernel(direction, local.pieces(), remote.pieces());
  if constexpr (stores_keep_their_order) {
    const bool writes = direction == Direction::write;
    const core::Segments target = (writes ? remote : local).with_tail_apart();
    return call_kernel(direction, (writes ? local : target).pieces(),
                       (writes ? target : remote).pieces());
  }
  const size_t body = size - core::tail_bytes;
  const Outcome outcome =
      call_kernel(direction, local.slice(0, body).pieces(), remote.slice(0, body).pieces());
  if (outcome != Outcome::copied) return outcome;
  std::atomic_thread_fence(std::memory_order_release);
  return call_kernel(direction, local.slice(body, core::tail_bytes).pieces(),
                     remote.slice(body, core::tail_bytes).pieces());
}

Outcome ChannelEnd::call_kernel(Direction direction, std::span<const iovec> local,
                                std::span<const iovec> remote) {
  size_t size = 0;
  for (const iovec& piece : local) size += piece.iov_len;
  const long copied =
      syscall(direction == Direction::write ? SYS_process_vm_writev : SYS_process_vm_readv, pid_,
              local.data(), local.size(), remote.data(), remote.size(), 0);
  if (copied == static_cast<long>(size)) return Outcome::copied;
  forbidden_ = copied < 0 && errno != EFAULT && errno != ENOMEM;
  return forbidden_ ? Outcome::forbidden : Outcome::failed;
}

}  // namespace urnic::direct
