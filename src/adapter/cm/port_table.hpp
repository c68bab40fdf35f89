// The CM's bound ports, with Linux's rules for conflicts.
#pragma once

#include <map>
#include <set>

#include "adapter/cm/connection.hpp"
#include "protocol/cm_message.hpp"

namespace urnic::cm {

// iWARP's ports are apart from all of RoCE's spaces.
inline constexpr uint16_t iwarp_space = IPPROTO_TCP;

// The route in a REQ or a SIDR REQ that has librdmacm's IP header. The GIDs are left out.
std::optional<Route> route_in(const protocol::CmMessage& request);

struct Binding {
  uint64_t token = 0;  // Tells one process's bindings apart.
  uint16_t space = 0;
  uint16_t port = 0;
  uint16_t tcp_port = 0;  // Where an iWARP listener really listens.
  Address address{};
  bool shares_port = false;
  bool own_family_only = false;
  bool listens = false;
  std::array<uint8_t, 7> unused{};

  bool covers(const Address& destination) const;
  // Whether this is the listener at the end of the route.
  bool wants(const Route& route) const;
};

class PortTable {
 public:
  struct Entry {
    Slot owner;
    Binding binding;
  };

  // Adds a binding, or changes the one with the same token and port. Port 0 takes a free one, which
  // is returned. A conflict throws EADDRINUSE, or EADDRNOTAVAIL if either address is a wildcard.
  uint16_t bind(Slot owner, Binding binding);
  // Each call gives another.
  uint16_t free_port(uint16_t space);
  bool is_bound(uint16_t space, uint16_t port) const {
    return entries_.contains(protocol::service_id_of(space, port));
  }
  void release(Slot owner, const Binding& binding);
  void release_all(Slot owner);

  // Null if there is none.
  const Entry* listener_for(const Route& route) const;
  std::optional<Slot> listener_for(const protocol::CmMessage& request) const;
  // One entry for each listener.
  std::multiset<Slot> listening_slots() const;
  std::string describe_listeners() const;

 private:
  std::multimap<uint64_t, Entry> entries_;  // By service id.
  uint16_t next_port_ = 0;
};

}  // namespace urnic::cm
