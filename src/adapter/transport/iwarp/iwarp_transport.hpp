// iWARP: one TCP connection for each QP.
#pragma once

#include "adapter/diagnostics/faults/stream_faults.hpp"
#include "adapter/transport/iwarp/tcp_connection.hpp"
#include "adapter/transport/wire_transport.hpp"

namespace urnic::runtime {

class IwarpTransport final : public WireTransport {
 public:
  explicit IwarpTransport(const Parts& parts);

  std::unique_ptr<nic::Carrier> carrier_for(nic::QueuePair& qp,
                                            std::function<bool()> /*peer_is_listening*/) override {
    return std::make_unique<iwarp::Endpoint>(qp);
  }

  bool receive(bool thorough) override { return hub_.serve(thorough); }
  std::array<int, 2> descriptors() const override { return {hub_.descriptor(), -1}; }

  bool link_is_up() const override { return hub_.link_is_up(); }
  void set_link(bool up) override { hub_.set_link(up); }

  void bind(cm::Binding& binding) override { ports_.bind(binding); }
  void release(const cm::Binding& binding) override { ports_.release(binding); }
  void listen(cm::Reception& reception) override { reception_ = &reception; }
  std::unique_ptr<cm::Dialogue> connect(const cm::Binding& binding, const cm::Route& route,
                                        const cm::Offer& request, cm::Client& client) override {
    return std::make_unique<OutgoingCall>(parts_, hub_, ports_, binding, route, request, client);
  }

  void hurry() override { hub_.hurry(); }
  void abandon() override;

 private:
  void on_caller(base::Descriptor socket, const cm::Binding& listener);
  void attend_to_callers();

  Parts parts_;
  std::optional<port::Capture> capture_;
  std::optional<faults::StreamFaults> faults_;
  stream::Hub hub_;
  TcpPorts ports_;
  cm::Reception* reception_ = nullptr;
  base::Timer attendance_;
  // Those whose request has not come, or whose listener has a full backlog. Oldest first.
  std::list<std::unique_ptr<IncomingCall>> callers_;
};

}  // namespace urnic::runtime
