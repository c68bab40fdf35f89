// RoCEv2: joins the engines and the CM to the UDP sockets. It sends their batches, and passes each
// packet that arrives to its QP.
#pragma once

#include <map>

#include "adapter/transport/roce/cm_path.hpp"
#include "adapter/transport/roce/engine/backlog.hpp"
#include "adapter/transport/roce/impaired_link.hpp"
#include "adapter/transport/roce/wire_shard.hpp"
#include "adapter/transport/wire_transport.hpp"

namespace urnic::roce {

class RoceTransport final : public transport::WireTransport, Link, udp::PacketSink {
 public:
  explicit RoceTransport(const transport::Parts& parts);

  std::unique_ptr<core::QpTransport> create_qp_transport(
      core::QueuePair& qp, std::function<bool()> peer_is_listening) override;

  bool receive(bool thorough) override;
  void flush() override;
  void flush_lazily() override;
  bool take_write_is_due() override;
  void prepare_to_sleep() override { rx_.release_batches(); }
  std::array<int, 2> descriptors() const override { return rx_.descriptors(); }
  core::Polled poll_short(uint8_t shard, bool is_wanted) override;
  void set_ticking(bool is_ticking) override;

  void set_link(transport::LinkState state) override;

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
    send_packets();
    impaired_link_.flush_at_exit();
  }
  void abandon() override;

 private:
  struct Group {
    std::optional<base::Watch> socket;
    std::vector<core::QueuePair*> members;
  };

  // A local process that UC or UD sends to.
  struct DatagramPeer {
    core::PerFamily<Backlog> backlogs{};
    bool is_absent = false;
  };

  void send_impaired(const Batch& batch) override { impaired_link_.take(batch); }
  size_t window_bytes() const override { return window_bytes_; }
  void note_use() override { is_idle_ = false; }
  udp::Sender& shared_sender() override { return sender_; }
  std::unique_ptr<udp::Sender> open_sender(core::Counters& counters) override;
  bool reserve(const Path& path, Qpn qp, size_t bytes) override;
  void set_exit_message(uint8_t shard, const Batch& packet) override;
  Endpoint* short_endpoint(Qpn qp) override;
  void accept(const protocol::Packet& packet, const Origin& origin, ConstBytes bytes) override;

  void use_sockets(const udp::SocketConfig& config, std::vector<base::Descriptor> sockets);

  uint8_t shard_of(const core::QueuePair& qp) const;
  uint8_t shard_of(ConstBytes packet) const;
  WireShard& use_shard(uint8_t index);
  bool another_shard_is_overdue(const WireShard& own) const;
  void send_packets();
  bool run_tasks();
  void run_timers();
  void update_shards();

  void listen_to(const Address& address, Group& group);
  Address group_for(const Address& mgid) const;

  transport::Parts parts_;
  core::Nic& nic_;
  std::unique_ptr<trace::Capture> capture_;
  udp::Sender sender_;
  udp::Receiver receiver_;
  udp::RxQueue rx_;
  size_t window_bytes_ = 0;
  std::map<Address, Group> groups_;
  std::array<DatagramPeer, 256> datagram_peers_{};
  size_t buffer_bytes_;
  bool keeps_one_order_;  // A capture and a fault plan see all packets in one order.
  bool is_ticking_ = false;
  std::array<std::unique_ptr<WireShard>, core::shard_count> shards_;
  std::vector<WireShard*> used_shards_;  // Shard 0 comes last.
  ImpairedLink impaired_link_;
  // These two stand for the shards' tasks and timers in the adapter's scheduler.
  base::Task tasks_;
  base::Timer timers_;
  CmPath cm_path_;
};

}  // namespace urnic::roce
