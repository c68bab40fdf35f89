#include "tools/cluster/network.hpp"

#include <fcntl.h>
#include <linux/rtnetlink.h>
#include <linux/veth.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <fstream>
#include <thread>

#include "base/error.hpp"
#include "base/time.hpp"

namespace urnic::cluster {
namespace {

using base::host_address;
using base::NetlinkMessage;

// It holds RoCE's largest MTU.
constexpr uint32_t link_mtu = 9000;
constexpr uint8_t network_bits = 16;
constexpr uint8_t host_bits = 24;
constexpr uint16_t creates = NLM_F_CREATE | NLM_F_REPLACE;

template <typename Fixed>
NetlinkMessage message_for(uint16_t type, uint16_t flags, const Fixed& fixed) {
  return {{0, type, static_cast<uint16_t>(NLM_F_REQUEST | NLM_F_ACK | flags)}, bytes_of(fixed)};
}

NetlinkMessage link_message(uint16_t flags, int index, bool is_up = true) {
  return message_for(
      RTM_NEWLINK, flags,
      ifinfomsg{
          .ifi_index = index, .ifi_flags = is_up ? unsigned{IFF_UP} : 0U, .ifi_change = IFF_UP});
}

// Interface indexes are chosen, so that nobody has to ask for them. The two ends of a veth pair get
// different ones, or Linux would take up to a second to notice their carrier.
constexpr int loopback_index = 1;
int bridge_index(unsigned device) { return static_cast<int>(100 + device); }
int port_index(unsigned host, unsigned device) {
  return static_cast<int>(100 * (host + 1) + device);
}

int interface_index(unsigned device) {
  return static_cast<int>(if_nametoindex(interface_name(device).c_str()));
}

std::array<std::byte, 6> mac_of(const Address& address) {
  std::array<std::byte, 6> mac{};
  store_big<6>(mac.data(), base::mac_address(address));
  return mac;
}

// A partition's packets go to this gateway, which has the sender's own MAC address. A bridge drops
// a frame that is for the port that it came from.
Address dead_gateway(unsigned device) { return host_address(255, device, 254); }

NetlinkMessage neighbour_message(int interface, const Address& address, const Address& owner) {
  return message_for(
             RTM_NEWNEIGH, creates,
             ndmsg{.ndm_family = AF_INET, .ndm_ifindex = interface, .ndm_state = NUD_PERMANENT})
      .add_bytes(NDA_DST, address.header_bytes())
      .add(NDA_LLADDR, mac_of(owner));
}

// These are only tuning, so a /proc/sys that cannot be written is no failure.
void tune_namespace() {
  std::ofstream("/proc/sys/net/ipv6/conf/default/disable_ipv6") << 1;
  // Packets from one device to another host's other device arrive by the other's network.
  for (const char* which : {"all", "default"})
    std::ofstream(base::format("/proc/sys/net/ipv4/conf/{}/rp_filter", which)) << 0;
}

void await_carrier(unsigned device) {
  const base::Descriptor probe(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ifreq request{};
  interface_name(device).copy(request.ifr_name, sizeof request.ifr_name - 1);
  const Time deadline = std::chrono::steady_clock::now() + 2s;
  while (ioctl(probe.get(), SIOCGIFFLAGS, &request) == 0 &&
         (request.ifr_flags & IFF_RUNNING) == 0 && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(100us);
}

}  // namespace

std::string interface_name(unsigned device) { return base::format("eth{}", device); }

Rtnetlink::Rtnetlink()
    : socket_(base::checked(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE),
                            "open a netlink socket")) {}

int Rtnetlink::request(const NetlinkMessage& message) const {
  struct {
    nlmsghdr header;
    int error;
  } reply{};
  if (send(socket_.get(), message.bytes().data(), message.bytes().size(), 0) < 0 ||
      recv(socket_.get(), &reply, sizeof reply, 0) < 0)
    return errno;
  return -reply.error;
}

void Rtnetlink::require(const NetlinkMessage& message, std::string_view action) const {
  errno = request(message);
  if (errno == EOPNOTSUPP)
    base::refuse(errno, "cannot {}: --hosts needs the kernel's modules veth and bridge", action);
  if (errno != 0) base::throw_errno(action);
}

Switch::Switch(unsigned hosts, unsigned devices)
    : hosts_(hosts),
      devices_(devices),
      namespace_(
          base::checked(open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC), "open a namespace")) {
  tune_namespace();
  for (unsigned device = 0; device < devices; ++device) {
    rtnetlink_.require(
        link_message(NLM_F_CREATE, bridge_index(device))
            .add_text(IFLA_IFNAME, base::format("bridge{}", device))
            .nest(IFLA_LINKINFO, NetlinkMessage({}).add_text(IFLA_INFO_KIND, "bridge")),
        "make a bridge");
  }
}

void Switch::add_link(const Rtnetlink& inside, unsigned host, unsigned device) const {
  const NetlinkMessage port = link_message(0, port_index(host, device), false)
                                  .add(IFLA_MTU, link_mtu)
                                  .add(IFLA_NET_NS_FD, namespace_.get());
  const NetlinkMessage kind =
      NetlinkMessage({})
          .add_text(IFLA_INFO_KIND, "veth")
          .nest(IFLA_INFO_DATA, NetlinkMessage({}).nest(VETH_INFO_PEER, port));
  // Linux takes the peer's index only if this end has one too.
  inside.require(link_message(NLM_F_CREATE, static_cast<int>(50 + device))
                     .add_text(IFLA_IFNAME, interface_name(device))
                     .add(IFLA_MTU, link_mtu)
                     .add(IFLA_ADDRESS, mac_of(host_address(host, device)))
                     .nest(IFLA_LINKINFO, kind),
                 "make a veth pair");
  rtnetlink_.require(
      link_message(0, port_index(host, device)).add(IFLA_MASTER, bridge_index(device)),
      "add a port to a bridge");
}

void Switch::connect(unsigned host) const {
  tune_namespace();
  const Rtnetlink inside;
  inside.require(link_message(0, loopback_index), "set lo up");
  for (unsigned device = 0; device < devices_; ++device) {
    add_link(inside, host, device);
    const Address own = host_address(host, device);
    add_address(device, own);
    // The machine's ARP table holds only 1,024 entries for all namespaces, apart from permanent
    // ones.
    const int interface = interface_index(device);
    inside.require(neighbour_message(interface, dead_gateway(device), own), "add a neighbour");
    for (unsigned other = 1; other <= hosts_; ++other) {
      const Address theirs = host_address(other, device);
      if (other != host)
        inside.require(neighbour_message(interface, theirs, theirs), "add a neighbour");
    }
  }
  for (unsigned device = 0; device < devices_; ++device) await_carrier(device);
}

void set_partition(unsigned other, unsigned devices, bool is_partitioned) {
  const Rtnetlink rtnetlink;
  const rtmsg route{.rtm_family = AF_INET,
                    .rtm_dst_len = host_bits,
                    .rtm_table = RT_TABLE_MAIN,
                    .rtm_protocol = RTPROT_STATIC,
                    .rtm_type = RTN_UNICAST};
  for (unsigned device = 0; device < devices; ++device) {
    errno = rtnetlink.request((is_partitioned ? message_for(RTM_NEWROUTE, creates, route)
                                              : message_for(RTM_DELROUTE, 0, route))
                                  .add_bytes(RTA_DST, host_address(other, device, 0).header_bytes())
                                  .add_bytes(RTA_GATEWAY, dead_gateway(device).header_bytes()));
    // An interface that is down has no routes.
    if (errno != 0 && errno != ESRCH && errno != ENETUNREACH) base::throw_errno("change a route");
  }
}

void add_address(unsigned device, const Address& address) {
  const ifaddrmsg fixed{.ifa_family = AF_INET,
                        .ifa_prefixlen = network_bits,
                        .ifa_index = static_cast<uint32_t>(interface_index(device))};
  Rtnetlink().require(
      message_for(RTM_NEWADDR, creates, fixed).add_bytes(IFA_LOCAL, address.header_bytes()),
      "add the address " + address.text());
}

}  // namespace urnic::cluster
