// Channels between real processes. Each has a local socket, which passes its shared memory, carries
// its doorbells, and closes when the peer exits.
#pragma once

#include <list>

#include "adapter/transport/direct/engine/channel_set.hpp"
#include "base/listener.hpp"
#include "fabric/membership.hpp"

namespace urnic::direct {

// Prints why a verb does not return.
void warn_of_stopped_copy(pid_t pid) noexcept;
inline constexpr Duration stopped_copy_time = 2s;

class SocketChannels final : public ChannelSet {
 public:
  SocketChannels(core::Nic& nic, base::Poller& poller, fabric::Membership& membership);

 private:
  std::unique_ptr<PeerProcess> connect(Slot slot, const fabric::PeerStatePtr& state,
                                       const Hello& hello) override;
  void accept_pending() override;
  void read_hellos();

  base::Poller& poller_;
  fabric::Membership& membership_;
  base::Listener listener_;
  std::list<base::Watch> awaiting_hello_;
};

}  // namespace urnic::direct
