#include "adapter/transport/direct/socket_channels.hpp"

#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>

#include "adapter/transport/direct/memory/peer_mappings.hpp"
#include "adapter/transport/direct/peer_events.hpp"
#include "base/error.hpp"
#include "base/lock.hpp"

namespace urnic::direct {
namespace {

class SocketPeer final : public PeerProcess {
 public:
  SocketPeer(base::Poller& poller, base::Descriptor socket, const base::Descriptor& channel,
             fabric::PeerStatePtr state, bool is_self)
      : PeerProcess(channel, std::move(state), is_self),
        pid_(base::peer_pid(socket)),
        watch_(poller, std::move(socket), [this] { read_socket(); }),
        mappings_(pid_),
        events_(pid_) {
    forbids_copies = pid_ == 0;
  }

  void send_doorbell() override {
    base::send_message(watch_.descriptor(), bytes_of(uint8_t{0}), base::Wait::no);
  }

  CopyResult copy(Direction direction, std::span<const iovec> local,
                  std::span<const iovec> remote) override {
    size_t size = 0;
    for (const iovec& piece : local) size += piece.iov_len;
    const long copied =
        syscall(direction == Direction::write ? SYS_process_vm_writev : SYS_process_vm_readv, pid_,
                local.data(), local.size(), remote.data(), remote.size(), 0);
    if (copied == static_cast<long>(size)) return CopyResult::copied;
    forbids_copies = copied < 0 && errno != EFAULT && errno != ENOMEM;
    return forbids_copies ? CopyResult::forbidden : CopyResult::failed;
  }

  std::byte* map(const fabric::Backing& backing, uint64_t address) override {
    return mappings_.find(backing, address);
  }

  bool open_event(uint32_t channel, int descriptor) override {
    // While the peer lives, its pid means no other process.
    return events_.select(channel, descriptor) && (*state)->is_alive();
  }
  void post_event() override { events_.post(); }

  void wait(const std::function<bool()>& is_done, std::optional<Duration> limit) override {
    Time deadline = std::chrono::steady_clock::now() + limit.value_or(stopped_copy_time);
    for (base::Backoff backoff; !is_done(); backoff.wait()) {
      if (backoff.is_sleeping() && has_hung_up()) return;
      if (std::chrono::steady_clock::now() < deadline) continue;
      if (limit) return;
      deadline = never;
      warn_of_stopped_copy((*state)->pid);
    }
  }

 private:
  void read_socket() {
    uint8_t doorbell = 0;
    const auto received =
        base::receive_message(watch_.descriptor(), writable_bytes_of(doorbell), base::Wait::no);
    has_closed = received && received->size == 0;
    if (has_closed) watch_.close();
    const uint32_t files_closed = (*state)->files_closed.load(std::memory_order_acquire);
    if (std::exchange(files_closed_, files_closed) == files_closed) return;
    mappings_.clear();
    ++unmappings;
  }

  // The socket closes only once all the peer's threads are gone, including one that was copying.
  bool has_hung_up() const {
    pollfd socket{watch_.descriptor().get(), POLLRDHUP, 0};
    timespec at_once{};
    return has_closed || syscall(SYS_ppoll, &socket, 1, &at_once, nullptr, 0) > 0;
  }

  pid_t pid_;
  uint32_t files_closed_ = 0;  // As last read from the peer's shared state.
  base::Watch watch_;
  PeerMappings mappings_;
  PeerEvents events_;
};

}  // namespace

void warn_of_stopped_copy(pid_t pid) noexcept {
  std::array<char, 128> text{};
  std::snprintf(
      text.data(), text.size(),
      "waiting for process %d, which was stopped while it copied to or from this one's memory",
      pid);
  if (!base::Settings::is_quiet()) base::warn(text.data());
}

SocketChannels::SocketChannels(core::Nic& nic, base::Poller& poller, fabric::Membership& membership)
    : ChannelSet(nic, membership.shared_state()),
      poller_(poller),
      membership_(membership),
      listener_(poller, membership.take_listener(), [this](base::Descriptor socket) {
        awaiting_hello_.remove_if([](const base::Watch& done) { return !done.descriptor(); });
        awaiting_hello_.emplace_back(poller_, std::move(socket), [this] { read_hellos(); });
        read_hellos();
      }) {}

// The first message on the socket passes the channel and the requester's shared state.
std::unique_ptr<PeerProcess> SocketChannels::connect(Slot slot, const fabric::PeerStatePtr& state,
                                                     const Hello& hello) {
  try {
    const base::Descriptor memory =
        base::create_shared_memory("urnic-channel", sizeof(ChannelMemory));
    base::Descriptor socket = base::connect_locally(membership_.fabric().slot_socket(slot));
    // If the owner of `state` is still alive, then it holds the slot that we have connected to.
    if (!socket || !(*state)->is_alive() ||
        !base::send_message(socket, bytes_of(hello), base::Wait::no,
                            std::array{memory.get(), membership_.shared_state_file().get()})) {
      return nullptr;
    }
    return std::make_unique<SocketPeer>(poller_, std::move(socket), memory, state,
                                        slot == nic_.slot());
  } catch (const base::Error&) {
    return nullptr;
  }
}

void SocketChannels::accept_pending() {
  listener_.accept_all();
  read_hellos();
}

void SocketChannels::read_hellos() {
  for (base::Watch& accepted : awaiting_hello_) {
    if (!accepted.descriptor()) continue;
    Hello hello{};
    const auto received =
        base::receive_message(accepted.descriptor(), writable_bytes_of(hello), base::Wait::no);
    if (!received) continue;
    base::Descriptor socket = accepted.release();
    if (received->size != sizeof hello) continue;
    try {
      if (received->descriptors.size() != 2) base::refuse(EMFILE, "no descriptor is left for it");
      fabric::PeerStatePtr state = membership_.peer_with(hello.slot, received->descriptors[1]);
      add_inbound(hello,
                  std::make_unique<SocketPeer>(poller_, std::move(socket), received->descriptors[0],
                                               std::move(state), hello.slot == nic_.slot()));
    } catch (const base::Error& error) {
      // The socket closes, and the peer's requests end as if this process had exited.
      if (!base::Settings::is_quiet())
        base::warn(base::format("turned a local peer away: {}", error.what()));
    }
  }
}

}  // namespace urnic::direct
