#include "fabric/daemon/network.hpp"

#include <sys/random.h>
#include <unistd.h>

#include "base/error.hpp"

namespace urnic::daemon {

Network::Network(const core::Host& host, uint16_t ipv4_port, base::Poller& poller,
                 core::Counters& counters, udp::PacketSink& sink)
    : host_(host),
      poller_(poller),
      sender_(host_, counters, nullptr),
      receiver_(host_, daemon_slot, sender_, sink, counters, nullptr) {
  udp::SocketConfig config;
  base::checked(getrandom(&config.secret, sizeof config.secret, 0), "draw a secret");
  for (const Address& address : host_.addresses()) {
    const Family family = address.family();
    open(address, family == Family::ipv6 && host_.is_private() ? 0 : ipv4_port);
    config.ports[family] = groups_[family]->port();
  }
  sender_.configure(config);
  sender_.find_port = [this](Family family, Slot slot) -> uint16_t {
    return groups_[family] ? groups_[family]->port_of(slot) : 0;
  };
}

void Network::open(const Address& address, uint16_t port) {
  const Family family = address.family();
  udp::SocketGroup group(address, port);
  base::Descriptor socket(
      base::checked(dup(group.fresh_socket(daemon_slot).get()), "duplicate a socket"));
  groups_[family] = std::move(group);
  own_sockets_[family].emplace(poller_, std::move(socket), [this, address] {
    receiver_.receive(own_sockets_[address.family()]->descriptor(), address);
  });
}

void Network::follow_address() {
  const udp::SocketConfig config = sender_.config();
  if (config.ports[Family::ipv4] == 0) base::refuse(EINVAL, "the device has no IPv4 address");
  open(host_.address(Family::ipv4).value(), config.ports[Family::ipv4]);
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
