#include "fabric/daemon/network.hpp"

#include <sys/random.h>
#include <unistd.h>

#include "base/error.hpp"

namespace urnic::daemon {

Network::Network(const base::Settings& settings, base::Poller& poller, observe::Counters& counters,
                 port::PacketSink& sink)
    : host_(settings),
      sender_(host_, counters, nullptr),
      receiver_(host_, daemon_slot, sender_, sink, counters, nullptr) {
  port::Plug plug;
  base::checked(getrandom(&plug.secret, sizeof plug.secret, 0), "draw a secret");
  for (const Address& address : host_.gids()) {
    const Family family = address.family();
    port::SocketGroup& group =
        groups_[family].emplace(address, host_.is_private() ? 0 : host_.nominal_port());
    plug.ports[family] = group.port();
    base::Descriptor socket(
        base::checked(dup(group.fresh_socket(daemon_slot).get()), "duplicate a socket"));
    own_sockets_[family].emplace(poller, std::move(socket), [this, address] {
      receiver_.receive(own_sockets_[address.family()]->descriptor(), address);
    });
  }
  sender_.plug_in(plug);
}

std::vector<int> Network::sockets_for(Slot slot) {
  std::vector<int> sockets;
  for (std::optional<port::SocketGroup>& group : groups_) {
    if (group) sockets.push_back(group->fresh_socket(slot).get());
  }
  return sockets;
}

}  // namespace urnic::daemon
