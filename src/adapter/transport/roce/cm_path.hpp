// Joins RoCE's connection manager to the wire, and to the daemon, which owns QP1.
#pragma once

#include "adapter/cm/ib_manager.hpp"
#include "adapter/transport/direct/engine/channel_set.hpp"
#include "adapter/transport/roce/wire_path.hpp"

namespace urnic::roce {

class CmPath final : cm::MadSender {
 public:
  CmPath(const core::Host& host, core::Nic& nic, fabric::Membership& membership, WirePath& wire,
         direct::ChannelSet& channels);

  cm::IbManager& manager() { return manager_; }

 private:
  void send(const Address& to, const cm::Message& message) override;
  void set_exit_message(uint32_t local_id, const cm::ExitMessage& exit_message) override;
  void receive(const protocol::Packet& packet, const Origin& origin);

  const core::Host& host_;
  core::Counters& counters_;
  fabric::Membership& membership_;
  Transmitter& transmitter_;
  direct::ChannelSet& channels_;
  cm::IbManager manager_;
  // Places in the noticeboard's list of farewells.
  std::map<uint32_t, uint32_t> place_by_id_;
  std::vector<uint32_t> vacant_places_;
};

}  // namespace urnic::roce
