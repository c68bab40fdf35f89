#include "direct/link.hpp"

#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/lock.hpp"
#include "base/text.hpp"
#include "base/time.hpp"

namespace urnic::direct {

Link::Link(base::Poller& poller, Side side, base::Descriptor socket,
           const base::Descriptor& channel, SharedBoard board, bool is_self)
    : mapping_(channel, sizeof(ChannelMemory), base::Mapping::Access::read_write),
      ours_(side == Side::requester ? memory().requester : memory().responder),
      theirs_(side == Side::requester ? memory().responder : memory().requester),
      board_(std::move(board)),
      pid_(base::peer_pid(socket)),
      is_self_(is_self),
      forbidden_(pid_ == 0),
      watch_(poller, std::move(socket), [this] { drain_socket(); }) {}

void Link::send_doorbell() const {
  if (theirs_.wants_doorbell.exchange(false)) {
    base::send_message(watch_.descriptor(), bytes_of(uint8_t{0}), base::Wait::no);
  }
}

void Link::drain_socket() {
  uint8_t doorbell = 0;
  const auto received =
      base::receive_message(watch_.descriptor(), writable_bytes_of(doorbell), base::Wait::no);
  if (received && received->size == 0) watch_.close();
}

Link::Outcome Link::move(Direction direction, nic::Segments& local, nic::Segments& remote) {
  const bool writes = direction == Direction::write;
  if (is_self_) {
    const bool copied = writes ? nic::dma::copy(local, remote) : nic::dma::copy(remote, local);
    return copied ? Outcome::copied : Outcome::failed;
  }
  if (forbidden_) return Outcome::forbidden;
  if (local.touches_null_region() || remote.touches_null_region() || !board()->owner_lives()) {
    return Outcome::failed;
  }
  (writes ? remote : local).split_off_tail();
  size_t size = 0;
  for (const iovec& piece : local.pieces()) size += piece.iov_len;
  const long copied =
      syscall(writes ? SYS_process_vm_writev : SYS_process_vm_readv, pid_, local.pieces().data(),
              local.pieces().size(), remote.pieces().data(), remote.pieces().size(), 0);
  if (copied == static_cast<long>(size)) return Outcome::copied;
  forbidden_ = copied < 0 && errno != EFAULT && errno != ENOMEM;
  return forbidden_ ? Outcome::forbidden : Outcome::failed;
}

bool Link::hung_up() const {
  pollfd state{watch_.descriptor().get(), POLLRDHUP, 0};
  timespec at_once{};
  return closed() || syscall(SYS_ppoll, &state, 1, &at_once, nullptr, 0) > 0;
}

void Link::wait_out_copy(bool quietly) const {
  const uint32_t seen = theirs_.copies.load();
  if (seen % 2 == 0) return;
  Time speak_at = quietly ? never : std::chrono::steady_clock::now() + 2s;
  // Its socket closes only once all its threads are gone, the copying one too.
  for (base::Backoff backoff; theirs_.copies.load() == seen; backoff.wait()) {
    if (!backoff.is_napping()) continue;
    if (hung_up()) return;
    if (std::chrono::steady_clock::now() < speak_at) continue;
    speak_at = never;
    base::say(base::format(
        "waiting for process {}, which was stopped while it copied to or from this one's memory",
        board()->pid));
  }
}

}  // namespace urnic::direct
