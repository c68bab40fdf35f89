// The daemon's part of one device: its UDP port, its CM ports, its processes and their totals.
#pragma once

#include <deque>
#include <set>

#include "adapter/cm/qp_exchange.hpp"
#include "fabric/daemon/cm_router.hpp"
#include "fabric/daemon/survivors.hpp"
#include "fabric/protocol.hpp"

namespace urnic::daemon {

// What all devices of a daemon share.
struct Common {
  base::Poller poller;
  core::Conditions conditions;
  // In a private fabric, the UDP port of every device's IPv4 address. 0 until one is chosen.
  uint16_t private_port = 0;
};

// A process that has joined a device.
struct Member {
  Transport transport;
  base::Descriptor shared_state_file;
  fabric::SharedStateView shared_state;
  Address address;  // The condition's, when it last got sockets.
  bool is_behind = false;
  std::deque<Qpn> failed_qps{};
  uint32_t inspections = 0;
};

class Device final : udp::PacketSink {
 public:
  // `settings` describes this device.
  Device(base::Settings settings, Common& common);

  // Each program may have another name and transport for it.
  void describe(const base::DeviceList& devices);
  // These two are made on first use, and last until go_idle().
  core::Host& host();
  Network& network();
  void go_idle();
  cm::PortTable& ports();
  cm::QpExchangeTable& qp_exchanges() { return qp_exchanges_; }

  // Returns the sockets for the process, which has bound the slot's name.
  std::vector<int> join(Slot slot, Transport transport, base::Descriptor shared_state_file,
                        fabric::Reply& reply);
  // Sends what the process owes its peers, and keeps its totals.
  void leave(Slot slot);
  Member* member_in(Slot slot);

  // Adds the totals of `run`, or with 0 of all runs.
  void count(uint64_t run, fabric::Reply& reply) const;

  // Throws, and changes nothing, if the address cannot be had or no process has the QP.
  void change(const core::Condition& condition, Qpn failed_qp);
  // Reads the interface's state into the condition. Returns whether that has changed.
  bool follow_link();
  // Marks each process as behind the conditions.
  void note_change();
  std::vector<int> catch_up(Slot slot, fabric::Reply& reply);

 private:
  struct Run {
    core::Totals totals{};
    uint32_t processes = 0;
  };

  core::Condition& condition() const { return common_.conditions.devices[settings_.device]; }
  void move_to(const Address& address);
  // Looks for them at first, and forgets those that have exited.
  const Survivors& survivors();
  void adopt_bindings(Slot slot, const fabric::SharedStateView& shared_state);

  void accept(const protocol::Packet& packet, const Origin& origin, ConstBytes bytes) override;

  base::Settings settings_;
  Common& common_;
  std::set<std::string> names_;
  std::map<Slot, Member> members_;
  core::Counters counters_;
  std::map<uint64_t, Run> exited_;  // By run.
  CmRouter cm_router_;
  std::optional<Survivors> survivors_;
  cm::QpExchangeTable qp_exchanges_;
  std::optional<core::Host> host_;
  std::optional<Network> network_;
};

}  // namespace urnic::daemon
