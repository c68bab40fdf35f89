// Joins the connection manager to the wire, and to the daemon, which owns QP1 and the ports.
#pragma once

#include "cm/manager.hpp"
#include "direct/exchange.hpp"
#include "runtime/wire_path.hpp"

namespace urnic::runtime {

class CmPath final : cm::Mailer {
 public:
  CmPath(const port::Host& host, nic::Nic& nic, Membership& membership, WirePath& wire,
         direct::Exchange& exchange);

  cm::Manager& manager() { return manager_; }

  // Takes or changes a binding, and fills in its token and its port.
  void bind(cm::Binding& binding);
  void release(const cm::Binding& binding);
  // Who listens on this host, in words.
  std::string describe_listeners();

 private:
  void send(const Address& to, const cm::Message& message) override;
  void bequeath(uint32_t local_id, const cm::Farewell& farewell) override;
  void receive(const wire::Packet& packet, const Origin& origin);
  void restore_bindings();

  const port::Host& host_;
  observe::Counters& counters_;
  Membership& membership_;
  roce::Transmitter& transmitter_;
  direct::Exchange& exchange_;
  cm::Manager manager_;
  std::map<uint64_t, cm::Binding> bindings_;
  uint64_t latest_token_ = 0;
  // Places in the noticeboard's list of farewells.
  std::map<uint32_t, uint32_t> place_by_id_;
  std::vector<uint32_t> vacant_places_;
};

}  // namespace urnic::runtime
