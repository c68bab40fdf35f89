// Joins the RoCE engines to the sockets: sends their batches, and hands each packet to its QP.
#pragma once

#include <map>

#include "adapter/diagnostics/faults/lossy_port.hpp"
#include "adapter/transport/roce/engine/transmitter.hpp"
#include "adapter/transport/roce/udp/receiver.hpp"
#include "fabric/membership.hpp"

namespace urnic::roce {

class WirePath final : Port, udp::PacketSink {
 public:
  WirePath(const base::Settings& settings, const faults::Plan& plan, const core::Host& host,
           core::Nic& nic, base::Poller& poller, fabric::Membership& membership);

  Transmitter& transmitter() { return transmitter_; }

  using OnPacket = std::function<void(const protocol::Packet&, const Origin&)>;
  void on_management_packet(OnPacket handler) { on_management_packet_ = std::move(handler); }

  // While the link is down, nothing leaves and nothing arrives.
  bool link_is_up() const { return link_is_up_; }
  void set_link(bool up) { link_is_up_ = up; }

  // -1 where there is none.
  int descriptor(Family family) const { return inlets_[family].socket.get(); }

  // Takes in what has arrived, and returns whether there was any. Unless `thorough`, it looks only
  // now and then at a socket that has been quiet, because each look is a system call.
  bool receive(bool thorough);

  void attach_to_group(core::QueuePair& qp, const Address& mgid);
  void detach_from_group(core::QueuePair& qp, const Address& mgid);

  // The process is exiting.
  void flush_at_exit() {
    transmitter_.flush();
    if (lossy_port_) lossy_port_->flush_at_exit();
  }
  // In a forked child.
  void abandon();

 private:
  struct Inlet {
    base::Descriptor socket;
    Address address;
    uint32_t quiet_polls = UINT16_MAX;
  };

  struct Group {
    std::optional<base::Watch> socket;
    std::vector<core::QueuePair*> members;
  };

  // What has been sent to a neighbour since it last found its socket empty.
  struct Backlog {
    uint32_t drains_seen = 0;
    size_t bytes = 0;
    Time full_since = never;
  };

  void send(const Batch& batch) override;
  bool reserve(const Path& path, Qpn qp, size_t bytes) override;
  void set_exit_message(const Batch& packet) override;
  size_t window_bytes() const override { return window_bytes_; }
  void accept(const protocol::Packet& packet, const Origin& origin, ConstBytes bytes) override;

  void use_sockets(const udp::SocketConfig& config, std::vector<base::Descriptor> sockets);
  bool receive_from(Inlet& inlet, bool thorough);
  void listen_to(const Address& address, Group& group);
  Address group_for(const Address& mgid) const;

  const core::Host& host_;
  core::Nic& nic_;
  base::Poller& poller_;
  fabric::Membership& membership_;
  std::optional<trace::Capture> capture_;
  udp::Sender sender_;
  udp::Receiver receiver_;
  OnPacket on_management_packet_;
  core::PerFamily<Inlet> inlets_{};
  size_t window_bytes_ = 0;
  std::map<Address, Group> groups_;
  std::array<Backlog, 256> backlogs_{};
  size_t buffer_bytes_;
  bool link_is_up_ = true;
  std::unique_ptr<faults::LossyPort> lossy_port_;
  Transmitter transmitter_;
};

}  // namespace urnic::roce
