#include "adapter/cm/ib_cm.hpp"

#include "adapter/cm/port_table.hpp"
#include "base/error.hpp"

namespace urnic::cm {
namespace {

using core::Failure;
using Kind = Message::Kind;

constexpr uint8_t xrc_extension = 1;

bool asks_for_xrc(const Message& message) {
  return message.transport == Message::other_transport &&
         message.extended_transport == xrc_extension;
}

Failure failure_for(uint16_t reason) {
  switch (reason) {
    case Message::no_listener: return Failure::no_listener;
    case Message::rejected_by_program: return Failure::connection_rejected;
    case Message::bad_mtu: return Failure::connection_mtu;
    case Message::timed_out: return Failure::connection_abandoned;
    default: return Failure::connection_refused;
  }
}

// The type of QP that the message's receiver needs.
ibv_qp_type type_in(const Message& message) {
  if (message.kind == Kind::sidr_req || message.kind == Kind::sidr_rep) return IBV_QPT_UD;
  if (asks_for_xrc(message)) return IBV_QPT_XRC_RECV;
  return message.transport == Message::uc_transport ? IBV_QPT_UC : IBV_QPT_RC;
}

// In a request, librdmacm's addresses come before the program's private data.
template <typename AnyMessage>
auto consumer_data(AnyMessage& message) {
  return message.private_data().subspan(message.opens_connection() ? protocol::IpHeader::bytes : 0);
}

// Copies the fields that ConnParam and a CM message have in common.
template <typename From, typename To>
void copy_params(const From& from, To& to) {
  to.qpn = from.qpn;
  to.qkey = from.qkey;
  to.starting_psn = from.starting_psn;
  to.responder_resources = from.responder_resources;
  to.initiator_depth = from.initiator_depth;
  to.retry_count = from.retry_count;
  to.rnr_retry_count = from.rnr_retry_count;
  to.flow_control = from.flow_control;
  to.uses_srq = from.uses_srq;
  to.mtu = static_cast<decltype(to.mtu)>(from.mtu);
  to.ack_timeout = from.ack_timeout;
  to.traffic_class = from.traffic_class;
  to.hop_limit = from.hop_limit;
}

ConnParam param_in(const Message& message) {
  ConnParam param{.type = type_in(message), .private_data = consumer_data(message)};
  copy_params(message, param);
  return param;
}

Message message_of(Kind kind, uint64_t guid, const ConnParam& param) {
  Message message{.kind = kind, .guid = guid};
  copy_params(param, message);
  if (param.type == IBV_QPT_UC) message.transport = Message::uc_transport;
  if (param.type == IBV_QPT_XRC_SEND || param.type == IBV_QPT_XRC_RECV) {
    message.transport = Message::other_transport;
    message.extended_transport = xrc_extension;
  }
  const Bytes room = consumer_data(message);
  base::require_at_most("private_data_len", param.private_data.size(), room.size());
  copy_bytes(room.data(), param.private_data);
  return message;
}

Event event_for_reply(const Message& reply) {
  if (reply.kind == Kind::rep)
    return {.event = RDMA_CM_EVENT_CONNECT_RESPONSE, .param = param_in(reply)};
  if (reply.reason == 0) return {.event = RDMA_CM_EVENT_ESTABLISHED, .param = param_in(reply)};
  return {.event = RDMA_CM_EVENT_UNREACHABLE,
          .status = reply.reason,
          .failure = reply.reason == Message::sidr_rejected ? Failure::connection_rejected
                                                            : Failure::no_listener,
          .rejection_data = reply.private_data()};
}

Event event_for(IbEvent event, const Message& message) {
  switch (event) {
    case IbEvent::replied: return event_for_reply(message);
    case IbEvent::established: return {RDMA_CM_EVENT_ESTABLISHED};
    case IbEvent::disconnected: return {RDMA_CM_EVENT_DISCONNECTED};
    case IbEvent::disconnect_timed_out:
      return {RDMA_CM_EVENT_DISCONNECTED, -ETIMEDOUT, Failure::disconnect_unanswered};
    case IbEvent::time_wait_over: return {RDMA_CM_EVENT_TIMEWAIT_EXIT};
    case IbEvent::unreachable:
      return {RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT, Failure::connection_unanswered};
    case IbEvent::rejected: break;
  }
  return {.event = RDMA_CM_EVENT_REJECTED,
          .status = message.reason,
          .failure = failure_for(message.reason),
          .rejection_data = message.private_data()};
}

class IbCmConnection final : public Connection, public Observer {
 public:
  IbCmConnection(uint64_t guid, ibv_qp_type type)
      : guid_(guid), reply_kind_(type == IBV_QPT_UD ? Kind::sidr_rep : Kind::rep) {}
  IbCmConnection(const IbCmConnection&) = delete;
  ~IbCmConnection() override {
    if (connection != nullptr) connection->release();
  }

  bool knows_peer() const override { return connection->remote_id() != 0; }
  bool awaits_establish() const override {
    return connection->state() == IbConnection::State::rep_received;
  }
  void set_handler(EventHandler& handler) override { handler_ = &handler; }

  void require_acceptable(size_t private_bytes) const override {
    connection->require_acceptable();
    base::require_at_most("private_data_len", private_bytes,
                          Message{reply_kind_}.private_data().size());
  }
  void accept(const ConnParam& reply) override {
    connection->accept(message_of(reply_kind_, guid_, reply));
  }
  void reject(Refusal refusal, ConstBytes private_data) override {
    connection->reject(
        refusal == Refusal::by_program ? Message::rejected_by_program : Message::option_unsupported,
        private_data);
  }
  void establish() override { connection->establish(); }
  void disconnect() override { connection->disconnect(); }

  IbConnection* connection = nullptr;

 private:
  void on_ib_event(IbEvent event, const Message& message) override {
    handler_->on_event(event_for(event, message));
  }

  uint64_t guid_;
  Kind reply_kind_;
  EventHandler* handler_ = nullptr;
};

}  // namespace

void IbCm::listen(Listeners& listeners) {
  listeners_ = &listeners;
  manager_.listen(*this);
}

std::unique_ptr<Connection> IbCm::connect(const Route& route, const ConnParam& request,
                                          EventHandler& handler) {
  Message message =
      message_of(request.type == IBV_QPT_UD ? Kind::sidr_req : Kind::req, guid_, request);
  protocol::IpHeader{route.source, route.destination, route.source_port}.write_to(message);
  message.service_id = protocol::service_id_of(route.space, route.destination_port);
  message.local_gid = route.source_gid;
  message.remote_gid = route.destination_gid;
  auto wrapper = std::make_unique<IbCmConnection>(guid_, request.type);
  wrapper->set_handler(handler);
  wrapper->connection = &manager_.connect(route.destination_gid, message, *wrapper);
  return wrapper;
}

Verdict IbCm::consider(const Message& request) {
  const std::optional<Route> route = route_in(request);
  return route ? listeners_->consider(*route, type_in(request)) : Verdict::no_listener;
}

void IbCm::on_request(IbConnection& connection, const Message& request) {
  if (request.kind == Kind::req) {
    const bool bad_mtu = request.mtu < IBV_MTU_256 || request.mtu > port_mtu_;
    const bool is_usual =
        request.transport <= Message::uc_transport && request.extended_transport == 0;
    if (bad_mtu || !(is_usual || asks_for_xrc(request))) {
      connection.reject(bad_mtu ? Message::bad_mtu : Message::bad_transport, {});
      return connection.release();
    }
  }
  Route route = route_in(request).value();
  route.source_gid = connection.peer();
  auto wrapper = std::make_unique<IbCmConnection>(guid_, type_in(request));
  wrapper->connection = &connection;
  connection.observe(*wrapper);
  listeners_->on_request(std::move(wrapper), route, param_in(request));
}

}  // namespace urnic::cm
