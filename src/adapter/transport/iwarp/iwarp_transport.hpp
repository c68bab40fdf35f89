// iWARP: one TCP connection for each QP.
#pragma once

#include "adapter/transport/iwarp/tcp_connection.hpp"
#include "adapter/transport/wire_transport.hpp"

namespace urnic::iwarp {

class IwarpTransport final : public transport::WireTransport {
 public:
  explicit IwarpTransport(const transport::Parts& parts);

  std::unique_ptr<core::QpTransport> create_qp_transport(
      core::QueuePair& qp, std::function<bool()> /*peer_is_listening*/) override {
    return std::make_unique<Endpoint>(qp);
  }

  bool receive(bool thorough) override { return sockets_.serve(thorough); }
  void flush() override { sockets_.flush(); }
  // Only the short path holds requests back, and the next poll sends them.
  void flush_lazily() override {}
  void set_ticking(bool is_ticking) override { sockets_.set_ticking(is_ticking); }
  core::Polled poll_short(uint8_t shard, bool is_wanted) override {
    if (!sockets_.has_short_path(shard)) return core::Polled::declined;
    return is_wanted ? sockets_.poll_short(shard) : core::Polled::nothing;
  }
  std::array<int, 2> descriptors() const override { return {sockets_.descriptor(), -1}; }

  void set_link(transport::LinkState state) override {
    if (state == transport::LinkState::faulty) sockets_.inject(faults_);
    sockets_.set_link(state != transport::LinkState::down);
  }

  void bind(cm::Binding& binding) override { ports_.bind(binding); }
  void release(const cm::Binding& binding) override { ports_.release(binding); }
  void listen(cm::Listeners& listeners) override { listeners_ = &listeners; }
  std::unique_ptr<cm::Connection> connect(const cm::Binding& binding, const cm::Route& route,
                                          const cm::ConnParam& request,
                                          cm::EventHandler& handler) override {
    return std::make_unique<ActiveConnection>(parts_, sockets_, ports_, binding, route, request,
                                              handler);
  }

  void flush_at_exit() override { sockets_.flush_at_exit(); }
  void abandon() override;

 private:
  void on_accept(base::Descriptor socket, const cm::Binding& listener);
  void dispatch_requests();

  transport::Parts parts_;
  std::unique_ptr<trace::Capture> capture_;
  faults::StreamFaults faults_;
  tcp::SocketSet sockets_;
  TcpPorts ports_;
  cm::Listeners* listeners_ = nullptr;
  base::Timer dispatch_timer_;
  // Connections whose MPA request has not come, or whose listener's backlog is full. Oldest first.
  std::list<std::unique_ptr<PassiveConnection>> pending_;
};

}  // namespace urnic::iwarp
