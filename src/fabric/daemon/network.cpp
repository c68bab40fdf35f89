#include "fabric/daemon/network.hpp"

#include <sys/random.h>
#include <unistd.h>

#include "base/error.hpp"

namespace urnic::daemon {

Network::Network(const base::Settings& settings, base::Poller& poller, core::Counters& counters,
                 udp::PacketSink& sink)
    : host_(settings),
      sender_(host_, counters, nullptr),
      receiver_(host_, daemon_slot, sender_, sink, counters, nullptr) {
  udp::SocketConfig config;
  base::checked(getrandom(&config.secret, sizeof config.secret, 0), "draw a secret");
  for (const Address& address : host_.gids()) {
    const Family family = address.family();
    udp::SocketGroup& group =
        groups_[family].emplace(address, host_.is_private() ? 0 : host_.nominal_port());
    config.ports[family] = group.port();
    base::Descriptor socket(
        base::checked(dup(group.fresh_socket(daemon_slot).get()), "duplicate a socket"));
    own_sockets_[family].emplace(poller, std::move(socket), [this, address] {
      receiver_.receive(own_sockets_[address.family()]->descriptor(), address);
    });
  }
  sender_.configure(config);
}

std::vector<int> Network::sockets_for(Slot slot) {
  std::vector<int> sockets;
  for (std::optional<udp::SocketGroup>& group : groups_) {
    if (group) sockets.push_back(group->fresh_socket(slot).get());
  }
  return sockets;
}

}  // namespace urnic::daemon
