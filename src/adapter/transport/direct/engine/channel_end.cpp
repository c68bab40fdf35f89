#include "adapter/transport/direct/engine/channel_end.hpp"

#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/lock.hpp"
#include "base/text.hpp"
#include "base/time.hpp"

namespace urnic::direct {

ChannelEnd::ChannelEnd(base::Poller& poller, Side side, base::Descriptor socket,
                       const base::Descriptor& channel, SharedStatePtr shared_state, bool is_self)
    : mapping_(channel, sizeof(ChannelMemory), base::Mapping::Access::read_write),
      ours_(side == Side::requester ? memory().requester : memory().responder),
      theirs_(side == Side::requester ? memory().responder : memory().requester),
      shared_state_(std::move(shared_state)),
      pid_(base::peer_pid(socket)),
      is_self_(is_self),
      forbidden_(pid_ == 0),
      watch_(poller, std::move(socket), [this] { drain_socket(); }),
      mappings_(pid_) {}

void ChannelEnd::send_doorbell() const {
  base::send_message(watch_.descriptor(), bytes_of(uint8_t{0}), base::Wait::no);
}

void ChannelEnd::ring_once() const {
  if (theirs_.wants_doorbell.exchange(false)) send_doorbell();
}

void ChannelEnd::drain_socket() {
  uint8_t doorbell = 0;
  const auto received =
      base::receive_message(watch_.descriptor(), writable_bytes_of(doorbell), base::Wait::no);
  if (received && received->size == 0) watch_.close();
  const uint32_t files_closed = shared_state()->files_closed.load(std::memory_order_acquire);
  if (std::exchange(files_closed_, files_closed) != files_closed) mappings_.clear();
}

bool ChannelEnd::hung_up() const {
  pollfd state{watch_.descriptor().get(), POLLRDHUP, 0};
  timespec at_once{};
  return closed() || syscall(SYS_ppoll, &state, 1, &at_once, nullptr, 0) > 0;
}

void ChannelEnd::wait_for_copy(bool quietly) const {
  const uint32_t seen = theirs_.copies.load();
  if (seen % 2 == 0) return;
  Time speak_at = quietly ? never : std::chrono::steady_clock::now() + 2s;
  // Its socket closes only once all its threads are gone, the copying one too.
  for (base::Backoff backoff; theirs_.copies.load() == seen; backoff.wait()) {
    if (!backoff.is_napping()) continue;
    if (hung_up()) return;
    if (std::chrono::steady_clock::now() < speak_at) continue;
    speak_at = never;
    base::warn(base::format(
        "waiting for process {}, which was stopped while it copied to or from this one's memory",
        shared_state()->pid));
  }
}

}  // namespace urnic::direct
