// The pretend hosts' network. Device N of every host is an interface ethN, on one bridge.
#pragma once

#include "base/descriptor.hpp"
#include "base/netlink.hpp"
#include "base/pretend_hosts.hpp"

namespace urnic::cluster {

std::string interface_name(unsigned device);

// Changes the network namespace in which it was made.
class Rtnetlink {
 public:
  Rtnetlink();

  // Returns 0 or an errno value.
  int request(const base::NetlinkMessage& message) const;
  void require(const base::NetlinkMessage& message, std::string_view action) const;

 private:
  base::Descriptor socket_;
};

// The bridges, in the network namespace of the calling process.
class Switch {
 public:
  Switch(unsigned hosts, unsigned devices);

  // Gives the caller's network namespace, which is new, the interfaces of `host`.
  void connect(unsigned host) const;
  const base::Descriptor& network_namespace() const { return namespace_; }

 private:
  void add_link(const Rtnetlink& inside, unsigned host, unsigned device) const;

  unsigned hosts_;
  unsigned devices_;
  base::Descriptor namespace_;
  Rtnetlink rtnetlink_;
};

// These two act on the host that the caller is on.

// Makes all packets to `other` vanish without an error, or ends that.
void set_partition(unsigned other, unsigned devices, bool is_partitioned);
void add_address(unsigned device, const Address& address);

}  // namespace urnic::cluster
