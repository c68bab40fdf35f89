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

  bool receive(bool thorough) override { return set_.serve(thorough); }
  std::array<int, 2> descriptors() const override { return {set_.descriptor(), -1}; }

  bool link_is_up() const override { return set_.link_is_up(); }
  void set_link(bool up) override { set_.set_link(up); }

  void bind(cm::Binding& binding) override { ports_.bind(binding); }
  void release(const cm::Binding& binding) override { ports_.release(binding); }
  void listen(cm::Listeners& reception) override { reception_ = &reception; }
  std::unique_ptr<cm::Connection> connect(const cm::Binding& binding, const cm::Route& route,
                                          const cm::ConnParam& request,
                                          cm::EventHandler& client) override {
    return std::make_unique<OutgoingCall>(parts_, set_, ports_, binding, route, request, client);
  }

  void flush_at_exit() override { set_.flush_at_exit(); }
  void abandon() override;

 private:
  void on_caller(base::Descriptor socket, const cm::Binding& listener);
  void attend_to_callers();

  transport::Parts parts_;
  std::unique_ptr<trace::Capture> capture_;
  faults::StreamFaults faults_;
  tcp::SocketSet set_;
  TcpPorts ports_;
  cm::Listeners* reception_ = nullptr;
  base::Timer attendance_;
  // Those whose request has not come, or whose listener has a full backlog. Oldest first.
  std::list<std::unique_ptr<IncomingCall>> callers_;
};

}  // namespace urnic::iwarp
