// RoCEv2: joins the engines and the CM to the UDP sockets. It sends their batches, and passes each
// packet that arrives to its QP.
#pragma once

#include <map>

#include "adapter/diagnostics/faults/lossy_port.hpp"
#include "adapter/transport/roce/cm_path.hpp"
#include "adapter/transport/roce/engine/transmitter.hpp"
#include "adapter/transport/roce/udp/receiver.hpp"
#include "adapter/transport/wire_transport.hpp"

namespace urnic::roce {

class RoceTransport final : public transport::WireTransport, Port, udp::PacketSink {
 public:
  explicit RoceTransport(const transport::Parts& parts);

  std::unique_ptr<core::QpTransport> create_qp_transport(
      core::QueuePair& qp, std::function<bool()> peer_is_listening) override;

  bool receive(bool thorough) override;
  void flush() override { transmitter_.flush(); }
  void flush_lazily() override { transmitter_.flush_lazily(); }
  bool take_write_is_due() override { return transmitter_.take_write_is_due(); }
  std::array<int, 2> descriptors() const override {
    return {rx_sockets_[Family::ipv4].socket.get(), rx_sockets_[Family::ipv6].socket.get()};
  }

  bool link_is_up() const override { return link_is_up_; }
  void set_link(bool up) override { link_is_up_ = up; }

  void attach_to_group(core::QueuePair& qp, const Address& mgid) override;
  void detach_from_group(core::QueuePair& qp, const Address& mgid) override;

  void bind(cm::Binding& binding) override { parts_.ports.bind(binding); }
  void release(const cm::Binding& binding) override { parts_.ports.release(binding); }
  void listen(cm::Listeners& listeners) override { cm_path_.cm().listen(listeners); }
  std::unique_ptr<cm::Connection> connect(const cm::Binding& /*binding*/, const cm::Route& route,
                                          const cm::ConnParam& request,
                                          cm::EventHandler& handler) override {
    return cm_path_.cm().connect(route, request, handler);
  }

  void flush_at_exit() override {
    transmitter_.flush();
    if (lossy_port_) lossy_port_->flush_at_exit();
  }
  void abandon() override;

 private:
  struct RxSocket {
    base::Descriptor socket;
    Address address;
    uint64_t idle_polls = base::polls_until_idle;
  };

  struct Group {
    std::optional<base::Watch> socket;
    std::vector<core::QueuePair*> members;
  };

  // What has been sent to a local peer since it last found its socket empty.
  struct Backlog {
    uint32_t drains_seen = 0;
    size_t bytes = 0;
    Time full_since = never;
    bool is_absent = false;
  };

  void send(const Batch& batch) override;
  void send_with_ack(const Batch& ack, const Batch& reply) override;
  bool reserve(const Path& path, Qpn qp, size_t bytes) override;
  void set_exit_message(const Batch& packet) override;
  size_t window_bytes() const override { return window_bytes_; }
  void accept(const protocol::Packet& packet, const Origin& origin, ConstBytes bytes) override;

  void use_sockets(const udp::SocketConfig& config, std::vector<base::Descriptor> sockets);

  bool receive_from(RxSocket& rx, bool thorough);
  void listen_to(const Address& address, Group& group);
  Address group_for(const Address& mgid) const;

  transport::Parts parts_;
  core::Nic& nic_;
  std::unique_ptr<trace::Capture> capture_;
  udp::Sender sender_;
  udp::Receiver receiver_;
  core::PerFamily<RxSocket> rx_sockets_{};
  size_t window_bytes_ = 0;
  std::map<Address, Group> groups_;
  std::array<Backlog, 256> backlogs_{};
  size_t buffer_bytes_;
  bool link_is_up_ = true;
  std::unique_ptr<faults::LossyPort> lossy_port_;
  Transmitter transmitter_;
  CmPath cm_path_;
};

}  // namespace urnic::roce
