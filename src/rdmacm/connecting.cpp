// Listening, connecting and disconnecting: from librdmacm's calls to messages, and from news to
// events.
#include "explain/silence.hpp"
#include "rdmacm/id.hpp"
#include "verbs/address_handle.hpp"

namespace urnic::rdmacm {
namespace {

using cm::Message;
using cm::News;
using nic::Failure;
using Kind = Message::Kind;

constexpr int max_backlog = 1024;
constexpr uint8_t max_retry_count = 7;
constexpr uint8_t unreliable_transport = 1;

uint8_t at_most(uint8_t depth, uint64_t limit) {
  return static_cast<uint8_t>(std::min<uint64_t>(depth, limit));
}

// A program may leave the choice to us.
uint8_t chosen_depth(std::string_view field, uint8_t asked, uint8_t otherwise, uint64_t limit) {
  if (asked == RDMA_MAX_RESP_RES) return at_most(otherwise, limit);
  base::require_at_most(field, asked, limit);
  return asked;
}

Failure failure_behind(uint16_t reason) {
  switch (reason) {
    case Message::no_listener: return Failure::no_listener;
    case Message::rejected_by_program: return Failure::connection_rejected;
    case Message::bad_mtu: return Failure::connection_mtu;
    case Message::timed_out: return Failure::connection_abandoned;
    default: return Failure::connection_refused;
  }
}

}  // namespace

cm::Connection& Id::connection() const {
  if (connection_ == nullptr) base::refuse(EINVAL, "the id has no connection");
  return *connection_;
}

void Id::listen(int backlog) {
  if (stage_ == Stage::idle) {
    const SocketAddress any = Address::wildcard(Family::ipv4).with_port(0);
    bind(any.any);
  }
  if (stage_ != Stage::listening) require_stage(Stage::bound, "rdma_bind_addr");
  cm::Binding listening = binding_;
  listening.listens = true;
  adapter().cm().bind(listening);
  binding_ = listening;
  backlog_ = static_cast<uint32_t>(backlog > 0 && backlog < max_backlog ? backlog : max_backlog);
  stage_ = Stage::listening;
  device_.listeners.insert(this);
}

bool Id::wants(const Message& request) const {
  return binding_.wants(request) && is_datagram() == (request.kind == Kind::sidr_req);
}

void Id::on_request(cm::Connection& connection, const Message& request) {
  if (!is_datagram()) {
    const bool bad_mtu = request.mtu < IBV_MTU_256 || request.mtu > verbs::mtu_of(host());
    if (bad_mtu || request.transport > unreliable_transport || request.extended_transport != 0) {
      connection.reject(bad_mtu ? Message::bad_mtu : Message::bad_transport, {});
      return connection.release();
    }
  }
  auto child =
      std::make_unique<Id>(device_, is_synchronous() ? nullptr : &Channel::require(abi().channel),
                           abi().context, abi().ps);
  const wire::IpHeader addresses = wire::IpHeader::in(request).value();
  child->abi().qp_type = request.transport == unreliable_transport ? IBV_QPT_UC : abi().qp_type;
  child->terms_ = terms_;
  child->set_source(addresses.destination, binding_.port);
  child->set_destination(addresses.source, addresses.source_port);
  child->peer_gid_ = connection.peer();
  child->stage_ = Stage::connecting;

  auto event = std::make_unique<Event>(*child, RDMA_CM_EVENT_CONNECT_REQUEST);
  event->debtor = this;
  event->abi().listen_id = &abi();
  if (!is_datagram()) {
    child->terms_.mtu = static_cast<ibv_mtu>(request.mtu);
    child->terms_.retry_count = request.retry_count;
    child->terms_.ack_timeout = request.ack_timeout;
    child->terms_.traffic_class = request.traffic_class;
    child->terms_.receive_psn = arbitrary_psn();
    child->adopt_terms(request, *event);
  }
  child->set_route();
  event->set_private_data(request.private_data().subspan(wire::IpHeader::bytes));
  post(std::move(event));
  ++waiting_requests_;
  child->connection_ = &connection;
  connection.observe(*child.release());
}

uint32_t Id::arbitrary_psn() const {
  return static_cast<uint32_t>(adapter().nic().agenda.now().time_since_epoch().count()) &
         mask_24_bits;
}

// What the peer can serve is what this side may ask for, and the other way round.
void Id::adopt_terms(const Message& message, Event& event) {
  terms_.remote_qpn = message.qpn;
  terms_.send_psn = message.starting_psn;
  terms_.rnr_retry_count = message.rnr_retry_count;
  terms_.responder_resources = at_most(message.initiator_depth, adapter().profile().max_qp_rd_atom);
  terms_.initiator_depth =
      at_most(message.responder_resources, adapter().profile().max_qp_init_rd_atom);
  event.abi().param.conn = {nullptr,
                            0,
                            message.initiator_depth,
                            message.responder_resources,
                            message.flow_control,
                            message.retry_count,
                            message.rnr_retry_count,
                            message.uses_srq,
                            raw(message.qpn)};
}

// What a request and its reply have in common. The program's private data follows `skipped` bytes.
Message Id::opening_message(Kind kind, const rdma_conn_param* parameters, size_t skipped) {
  const rdma_conn_param defaults{
      nullptr, 0, RDMA_MAX_RESP_RES, RDMA_MAX_INIT_DEPTH, 0, max_retry_count, max_retry_count,
      0,       0};
  const rdma_conn_param& given = parameters != nullptr ? *parameters : defaults;
  const bool is_reply = stage_ == Stage::connecting;
  constexpr uint8_t most = nic::limits::read_depth;

  Message message{.kind = kind, .guid = host().guid(), .qkey = RDMA_UDP_QKEY};
  if (given.private_data != nullptr) {
    const Bytes room = message.private_data().subspan(skipped);
    base::require_at_most("private_data_len", given.private_data_len, room.size());
    std::memcpy(room.data(), given.private_data, given.private_data_len);
  }
  message.qpn = Qpn{qp() != nullptr ? abi().qp->qp_num : given.qp_num & mask_24_bits};
  if (is_datagram()) return message;

  message.uses_srq = qp() != nullptr ? abi().qp->srq != nullptr : given.srq != 0;
  message.responder_resources = chosen_depth("responder_resources", given.responder_resources,
                                             is_reply ? terms_.responder_resources : most,
                                             adapter().profile().max_qp_rd_atom);
  message.initiator_depth = chosen_depth("initiator_depth", given.initiator_depth,
                                         is_reply ? terms_.initiator_depth : most,
                                         adapter().profile().max_qp_init_rd_atom);
  message.flow_control = given.flow_control != 0;
  message.retry_count = std::min(given.retry_count, max_retry_count);
  message.rnr_retry_count = std::min(given.rnr_retry_count, max_retry_count);
  if (!is_reply) {
    terms_.retry_count = message.retry_count;
    terms_.receive_psn = arbitrary_psn();
  }
  message.starting_psn = terms_.receive_psn;
  terms_.responder_resources = message.responder_resources;
  terms_.initiator_depth = message.initiator_depth;
  return message;
}

void Id::connect(const rdma_conn_param* parameters) {
  // A datagram service is found by its address alone.
  if (!is_datagram() || stage_ != Stage::address_resolved)
    require_stage(Stage::route_resolved, "rdma_resolve_route");
  Message request = opening_message(is_datagram() ? Kind::sidr_req : Kind::req, parameters,
                                    wire::IpHeader::bytes);
  wire::IpHeader{binding_.address, destination_, binding_.port}.write_to(request);
  request.service_id = wire::service_id_of(binding_.space, destination_port_);
  request.transport = abi().qp_type == IBV_QPT_UC ? unreliable_transport : 0;
  request.mtu = static_cast<uint8_t>(terms_.mtu);
  request.ack_timeout = terms_.ack_timeout;
  request.local_gid = Address::from_gid(&abi().route.addr.addr.ibaddr.sgid);
  request.remote_gid = peer_gid_;
  request.traffic_class = terms_.traffic_class;
  request.hop_limit = path_.hop_limit;
  connection_ = &adapter().cm().manager().connect(peer_gid_, request, *this);
  stage_ = Stage::connecting;
}

void Id::accept(const rdma_conn_param* parameters) {
  connection().require_acceptable();
  const Message reply = opening_message(is_datagram() ? Kind::sidr_rep : Kind::rep, parameters, 0);
  if (!is_datagram()) connect_qp();
  connection().accept(reply);
}

void Id::disconnect() {
  cm::Connection& ending = connection();
  move_qp(IBV_QPS_ERR);
  ending.disconnect();
}

std::unique_ptr<Event> Id::on_reply(const Message& reply) {
  auto event = std::make_unique<Event>(*this, RDMA_CM_EVENT_CONNECT_RESPONSE);
  if (!is_datagram() || reply.reason == 0) adapter().explainer().clear_suspicions();
  if (!is_datagram()) {
    adopt_terms(reply, *event);
  } else if (reply.reason == 0) {
    event->abi().event = RDMA_CM_EVENT_ESTABLISHED;
    event->abi().param.ud = {nullptr, 0, address_vector(peer_gid_), raw(reply.qpn), reply.qkey};
  } else {
    event->abi().event = RDMA_CM_EVENT_UNREACHABLE;
    event->abi().status = reply.reason;
    explain(reply.reason == Message::sidr_rejected ? Failure::connection_rejected
                                                   : Failure::no_listener,
            base::format("RDMA_CM_EVENT_UNREACHABLE, status {}", reply.reason));
  }
  event->set_private_data(reply.private_data());
  return event;
}

// Programs try again until a listener is there, and some protocols reject on purpose.
void Id::explain(Failure failure, std::string_view event) const {
  explain::Story story(base::format("no connection with port {} of {} ({})", destination_port_,
                                    destination_.text(), event));
  story.narrow_cause("connection");
  story.narrow_cause(failure);
  story.add("{}", row_of(failure).cause);
  if (failure == Failure::no_listener && host().means_this_adapter(destination_)) {
    story.add("the fabric is '{}'; {}", adapter().settings().fabric,
              adapter().cm().describe_listeners());
  }
  if (failure == Failure::no_route) story.add("{}", explain::why_unreachable(host(), destination_));
  if (!row_of(failure).fix.empty()) story.add("fix: {}", row_of(failure).fix);
  adapter().explainer().suspect(story, explain::Explainer::Weight::heavy);
}

void Id::on_news(News news, const Message& message) {
  const auto event = [this](rdma_cm_event_type type, int status = 0) {
    return std::make_unique<Event>(*this, type, status);
  };
  switch (news) {
    case News::replied: return post(on_reply(message));
    case News::established:
      adapter().explainer().clear_suspicions();
      return post(event(RDMA_CM_EVENT_ESTABLISHED));
    case News::disconnected: return post(event(RDMA_CM_EVENT_DISCONNECTED));
    case News::disconnect_timed_out:
      explain(Failure::connection_unanswered, "RDMA_CM_EVENT_DISCONNECTED, status -110");
      return post(event(RDMA_CM_EVENT_DISCONNECTED, -ETIMEDOUT));
    case News::time_wait_over: return post(event(RDMA_CM_EVENT_TIMEWAIT_EXIT));
    case News::unreachable:
      explain(Failure::connection_unanswered, "RDMA_CM_EVENT_UNREACHABLE, status -110");
      return post(event(RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT));
    case News::rejected: {
      explain(failure_behind(message.reason),
              base::format("RDMA_CM_EVENT_REJECTED, status {}", message.reason));
      auto rejected = event(RDMA_CM_EVENT_REJECTED, message.reason);
      rejected->set_private_data(message.private_data());
      return post(std::move(rejected));
    }
  }
}

void Id::finish_connecting(Event& event) const {
  // A program that manages its own QP calls rdma_establish.
  if (qp() == nullptr) return;
  event.abi().event = RDMA_CM_EVENT_ESTABLISHED;
  connect_qp();
  // Otherwise the peer has gone already, and the next event says so.
  if (connection().state() == cm::Connection::State::rep_received) connection().establish();
}

void Id::on_taken(Event& event) noexcept {
  const rdma_cm_event_type type = event.abi().event;
  try {
    if (type == RDMA_CM_EVENT_CONNECT_REQUEST) --event.debtor->waiting_requests_;
    if (type == RDMA_CM_EVENT_CONNECT_RESPONSE) finish_connecting(event);
    if (type == RDMA_CM_EVENT_MULTICAST_JOIN) attach_to_group(event);
    if (type == RDMA_CM_EVENT_REJECTED) move_qp(IBV_QPS_ERR);
    adapter().progress().finish_call();
  } catch (...) {
    const int code = verbs::record_refusal("rdma_get_cm_event");
    if (type == RDMA_CM_EVENT_REJECTED) return;
    event.abi().status = -code;
    event.abi().event = type == RDMA_CM_EVENT_MULTICAST_JOIN ? RDMA_CM_EVENT_MULTICAST_ERROR
                                                             : RDMA_CM_EVENT_CONNECT_ERROR;
  }
}

int listen(rdma_cm_id* handle, int backlog) {
  return id_call("rdma_listen", handle, [&](Id& id) { id.listen(backlog); });
}

int connect(rdma_cm_id* handle, rdma_conn_param* parameters) {
  return waiting_call("rdma_connect", handle, [&](Id& id) { id.connect(parameters); });
}

int accept(rdma_cm_id* handle, rdma_conn_param* parameters) {
  if (id_call("rdma_accept", handle, [&](Id& id) { id.accept(parameters); }) != 0) return -1;
  // Nothing answers a datagram service's reply.
  return handle->qp_type == IBV_QPT_UD ? 0 : complete_if_synchronous(handle);
}

namespace {

int reject_for(uint16_t reason, rdma_cm_id* handle, const void* data, uint8_t size) {
  return id_call("rdma_reject", handle, [&](Id& id) {
    id.connection().reject(reason,
                           {static_cast<const std::byte*>(data), data != nullptr ? size : 0U});
  });
}

}  // namespace

int reject(rdma_cm_id* handle, const void* data, uint8_t size) {
  return reject_for(Message::rejected_by_program, handle, data, size);
}

int reject_ece(rdma_cm_id* handle, const void* data, uint8_t size) {
  return reject_for(Message::option_unsupported, handle, data, size);
}

int establish(rdma_cm_id* handle) {
  return id_call("rdma_establish", handle, [](Id& id) {
    if (id.abi().qp != nullptr) base::refuse(EINVAL, "an id with a QP is established by itself");
    id.connection().establish();
  });
}

int notify(rdma_cm_id* handle, ibv_event_type event) {
  return id_call("rdma_notify", handle, [&](Id& id) {
    if (event != IBV_EVENT_COMM_EST) base::refuse(EINVAL, "the event must be IBV_EVENT_COMM_EST");
    id.connection().establish();
  });
}

int disconnect(rdma_cm_id* handle) {
  return waiting_call("rdma_disconnect", handle, [](Id& id) { id.disconnect(); });
}

}  // namespace urnic::rdmacm
