// RoCEv2: packets on UDP, and a connection manager on QP1.
#pragma once

#include "adapter/cm/ib_cm.hpp"
#include "adapter/transport/parts.hpp"
#include "adapter/transport/roce/cm_path.hpp"
#include "adapter/transport/roce/engine/endpoint.hpp"
#include "adapter/transport/wire_transport.hpp"

namespace urnic::roce {

class RoceTransport final : public transport::WireTransport {
 public:
  explicit RoceTransport(const transport::Parts& parts)
      : ports_(parts.ports),
        wire_(parts.settings, parts.plan, parts.host, parts.nic, parts.poller, parts.membership),
        cm_(parts.host, parts.nic, parts.membership, wire_, parts.channels),
        translator_(cm_.manager(), parts.host.guid(), core::mtu_holding(parts.host.mtu_bytes())) {}

  std::unique_ptr<core::QpTransport> create_qp_transport(
      core::QueuePair& qp, std::function<bool()> peer_is_listening) override {
    return std::make_unique<Endpoint>(qp, wire_.transmitter(), std::move(peer_is_listening));
  }

  bool receive(bool thorough) override { return wire_.receive(thorough); }
  void flush() override { wire_.transmitter().flush(); }
  void flush_lazily() override { wire_.transmitter().flush_lazily(); }
  bool take_write_is_due() override { return wire_.transmitter().take_write_is_due(); }
  std::array<int, 2> descriptors() const override {
    return {wire_.descriptor(Family::ipv4), wire_.descriptor(Family::ipv6)};
  }

  bool link_is_up() const override { return wire_.link_is_up(); }
  void set_link(bool up) override { wire_.set_link(up); }

  void attach_to_group(core::QueuePair& qp, const Address& mgid) override {
    wire_.attach_to_group(qp, mgid);
  }
  void detach_from_group(core::QueuePair& qp, const Address& mgid) override {
    wire_.detach_from_group(qp, mgid);
  }

  void bind(cm::Binding& binding) override { ports_.bind(binding); }
  void release(const cm::Binding& binding) override { ports_.release(binding); }
  void listen(cm::Listeners& reception) override { translator_.listen(reception); }
  std::unique_ptr<cm::Connection> connect(const cm::Binding& /*binding*/, const cm::Route& route,
                                          const cm::ConnParam& request,
                                          cm::EventHandler& client) override {
    return translator_.connect(route, request, client);
  }

  void flush_at_exit() override { wire_.flush_at_exit(); }
  void abandon() override { wire_.abandon(); }

 private:
  fabric::Ports& ports_;
  WirePath wire_;
  CmPath cm_;
  cm::IbCm translator_;
};

}  // namespace urnic::roce
