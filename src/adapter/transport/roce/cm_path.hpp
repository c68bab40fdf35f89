// Joins RoCE's connection manager to the wire, and to the daemon, which owns QP1.
#pragma once

#include "adapter/cm/ib_manager.hpp"
#include "adapter/transport/direct/engine/channel_set.hpp"
#include "adapter/transport/roce/wire_path.hpp"

namespace urnic::runtime {

class CmPath final : cm::Mailer {
 public:
  CmPath(const port::Host& host, nic::Nic& nic, Membership& membership, WirePath& wire,
         direct::Exchange& exchange);

  cm::Manager& manager() { return manager_; }

 private:
  void send(const Address& to, const cm::Message& message) override;
  void bequeath(uint32_t local_id, const cm::Farewell& farewell) override;
  void receive(const wire::Packet& packet, const Origin& origin);

  const port::Host& host_;
  observe::Counters& counters_;
  Membership& membership_;
  roce::Transmitter& transmitter_;
  direct::Exchange& exchange_;
  cm::Manager manager_;
  // Places in the noticeboard's list of farewells.
  std::map<uint32_t, uint32_t> place_by_id_;
  std::vector<uint32_t> vacant_places_;
};

}  // namespace urnic::runtime
