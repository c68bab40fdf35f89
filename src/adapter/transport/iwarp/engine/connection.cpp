#include "adapter/transport/iwarp/engine/connection.hpp"

#include "adapter/core/transitions.hpp"
#include "adapter/diagnostics/trace/trace.hpp"
#include "base/error.hpp"

namespace urnic::iwarp {
namespace {

using core::Failure;
using protocol::MpaFrame;
using trace::StreamStep;
using Ready = Endpoint::Ready;
using enum Connection::State;

// The active side sends its MPA request at once, but the reply waits for a program to accept.
constexpr Duration mpa_request_timeout = 10s;
constexpr Duration mpa_reply_timeout = 70s;

// Chooses the cheapest RTR message of those that the active side offers.
uint8_t choose_rtr_message(uint8_t offered) {
  for (const uint8_t message : {MpaFrame::rtr_write, MpaFrame::rtr_read, MpaFrame::rtr_send}) {
    if ((offered & message) != 0) return message;
  }
  return 0;
}

}  // namespace

Connection::Connection(core::Nic& nic)
    : nic_(nic), timeout_(nic.scheduler, [this] { fail_handshake(ETIMEDOUT); }) {}

Connection::~Connection() {
  handler_ = nullptr;
  if (state_ == request_received) reject(Refusal::by_program, {});
  disconnect();
  close_pipe();
}

void Connection::use(Pipe& pipe) {
  assert(pipe_ == nullptr);
  pipe_ = &pipe;
  flow_ = pipe.flow();
  pipe.set_reader(*this);
}

core::QueuePair& Connection::qp_to_connect(Qpn number) const {
  core::QueuePair* qp = nic_.find(number);
  if (qp == nullptr) {
    base::refuse(EINVAL, "an iWARP connection needs a QP: call rdma_create_qp, or give a qp_num");
  }
  if (qp->state() > IBV_QPS_INIT) {
    base::refuse(EINVAL, "QP {:#x} is in {}; only one in RESET or INIT can be connected",
                 raw(number), core::name_of(qp->state()));
  }
  return *qp;
}

// Without peer-to-peer mode the passive side cannot send first, which --strict prefers.
bool Connection::offers_peer_to_peer() const {
  return nic_.profile.has(core::Feature::peer_to_peer) &&
         !nic_.profile.checks(core::Check::first_send);
}

// MPA revision 1 carries no IRD or ORD, and leaves them to the programs.
cm::ConnParam Connection::param_in(const MpaFrame& frame) const {
  constexpr uint8_t most = core::limits::read_depth;
  return {.responder_resources = frame.is_enhanced ? cm::clamp_depth(frame.ird, most) : most,
          .initiator_depth = frame.is_enhanced ? cm::clamp_depth(frame.ord, most) : most,
          .private_data =
              frame.private_data.first(std::min(frame.private_data.size(), max_private_bytes))};
}

void Connection::record(trace::Kind kind, StreamStep step, trace::StreamBody body) const {
  body.peer = flow_.destination;
  body.own_port = flow_.source_port;
  body.peer_port = flow_.destination_port;
  trace::stream(kind, step, qpn_, body);
}

void Connection::record(trace::Kind kind, const MpaFrame& frame) const {
  const StreamStep answer = frame.rejects ? StreamStep::rejection : StreamStep::reply;
  record(kind, frame.kind == MpaFrame::Kind::request ? StreamStep::request : answer,
         {.ird = frame.ird,
          .ord = frame.ord,
          .revision = frame.revision,
          .peer_to_peer = frame.peer_to_peer,
          .private_bytes = static_cast<uint16_t>(frame.private_data.size())});
}

void Connection::send(const MpaFrame& frame) {
  record(trace::Kind::stream_sent, frame);
  protocol::write_mpa(frame, pipe_->room().first(frame.size()));
  pipe_->commit(frame.size());
}

void Connection::prepare_request(const cm::ConnParam& request, cm::EventHandler& handler) {
  qpn_ = qp_to_connect(request.qpn).number();
  handler_ = &handler;
  private_data_.assign(request.private_data.begin(), request.private_data.end());
  ours_ = {.ird = request.responder_resources,
           .ord = request.initiator_depth,
           .peer_to_peer = offers_peer_to_peer(),
           .rtr_messages = offers_peer_to_peer() ? MpaFrame::rtr_write : uint8_t{0},
           .private_data = private_data_};
  state_ = request_sent;
  timeout_.start(mpa_reply_timeout);
}

void Connection::start_active(Pipe& pipe) {
  use(pipe);
  send(ours_);
  pipe.flush();
}

void Connection::start_passive(Pipe& pipe) {
  use(pipe);
  state_ = awaiting_request;
  timeout_.start(mpa_request_timeout);
}

size_t Connection::on_bytes(ConstBytes arrived) {
  if (state_ == State::open) return endpoint_->on_bytes(arrived);
  const auto kind = state_ == request_sent ? MpaFrame::Kind::reply : MpaFrame::Kind::request;
  // The active side must send nothing more until it has the reply.
  const protocol::MpaParse outcome = state_ == request_received
                                         ? protocol::MpaParse::invalid
                                         : protocol::parse_mpa(arrived, kind, theirs_);
  if (outcome == protocol::MpaParse::partial) return 0;
  if (outcome == protocol::MpaParse::invalid) {
    nic_.counters.add(core::Counter::drops_malformed);
    fail_handshake(EPROTO);
    return arrived.size();
  }
  timeout_.stop();
  record(trace::Kind::stream_received, theirs_);
  private_data_.assign(theirs_.private_data.begin(), theirs_.private_data.end());
  theirs_.private_data = private_data_;
  state_ == request_sent ? on_reply() : on_request();
  return theirs_.size();
}

void Connection::on_request() {
  state_ = request_received;
  ours_ = {.kind = MpaFrame::Kind::reply,
           .revision = theirs_.revision,
           .is_enhanced = theirs_.is_enhanced};
  if (theirs_.wants_markers) reject(Refusal::option_unsupported, {});
  on_request_or_failure();
}

void Connection::require_acceptable(size_t /*private_bytes*/) const {
  if (state_ == over) base::refuse(ECONNRESET, "the connection is over");
  if (state_ != request_received)
    base::refuse(EINVAL, "the connection is not waiting to be accepted");
}

// As in Linux, IRD and ORD are adjusted to fit the active side's.
void Connection::accept(const cm::ConnParam& reply) {
  require_acceptable(reply.private_data.size());
  core::QueuePair& qp = qp_to_connect(reply.qpn);
  qpn_ = qp.number();
  const cm::ConnParam requested = request();
  const bool fits_ird = theirs_.is_enhanced && theirs_.ord != MpaFrame::unnegotiated;
  const uint8_t needed = fits_ird ? requested.initiator_depth : 0;
  ours_.ird =
      cm::clamp_depth(std::max(reply.responder_resources, needed), nic_.profile.max_qp_rd_atom);
  ours_.ord = std::min(reply.initiator_depth, requested.responder_resources);
  if (theirs_.peer_to_peer && offers_peer_to_peer()) {
    ours_.rtr_messages = choose_rtr_message(theirs_.rtr_messages);
    ours_.peer_to_peer = ours_.rtr_messages != 0;
  }
  if (ours_.rtr_messages == MpaFrame::rtr_read) ours_.ird = std::max<uint16_t>(ours_.ird, 1);
  MpaFrame answer = ours_;
  answer.private_data = reply.private_data;
  if (theirs_.ord == MpaFrame::unnegotiated) answer.ird = MpaFrame::unnegotiated;
  if (theirs_.ird == MpaFrame::unnegotiated) answer.ord = MpaFrame::unnegotiated;
  send(answer);
  endpoint_of(qp).await_first_message();
  open(qp, ours_.peer_to_peer ? Ready::peer : Ready::nobody);
  handler_->on_event({RDMA_CM_EVENT_ESTABLISHED});
}

void Connection::reject(Refusal /*refusal*/, ConstBytes private_data) {
  require_acceptable(private_data.size());
  ours_.rejects = true;
  ours_.private_data = private_data;
  send(ours_);
  close_pipe();
}

void Connection::on_reply() {
  const cm::ConnParam reply = param_in(theirs_);
  if (theirs_.rejects)
    return fail(RDMA_CM_EVENT_REJECTED, ECONNRESET, Failure::stream_rejected, reply.private_data);
  const bool is_peer_to_peer = ours_.peer_to_peer && theirs_.peer_to_peer;
  const uint16_t needed_ird = theirs_.ord == MpaFrame::unnegotiated ? 0 : theirs_.ord;
  if (theirs_.wants_markers ||
      (is_peer_to_peer && (theirs_.rtr_messages & ours_.rtr_messages) == 0) ||
      needed_ird > nic_.profile.max_qp_rd_atom) {
    return fail_handshake(EPROTO);
  }
  // The program may have destroyed or modified the QP since it connected.
  core::QueuePair* qp = nic_.find(qpn_);
  if (qp == nullptr || qp->state() > IBV_QPS_INIT) return fail_handshake(ECONNABORTED);
  ours_.ird = std::max(ours_.ird, needed_ird);
  ours_.ord = std::min<uint16_t>(ours_.ord, reply.responder_resources);
  open(*qp, is_peer_to_peer ? Ready::this_side : Ready::nobody);
  handler_->on_event({.event = RDMA_CM_EVENT_ESTABLISHED, .param = reply});
}

void Connection::open(core::QueuePair& qp, Ready ready) {
  assert(state_ == request_sent || state_ == request_received);
  state_ = State::open;
  endpoint_ = &endpoint_of(qp);
  endpoint_->attach(*pipe_, ready, [this] {
    endpoint_ = nullptr;
    close_pipe();
    if (handler_ != nullptr) handler_->on_event({RDMA_CM_EVENT_DISCONNECTED});
  });
  const core::RemoteQp remote_peer{{flow_.destination, Path::Reach::network}};
  qp.connect_by_cm(find_local_peer(qp.number()).value_or(remote_peer),
                   static_cast<uint8_t>(ours_.ord), static_cast<uint8_t>(ours_.ird));
  pipe_->flush();
}

void Connection::establish() {
  if (state_ != State::open) base::refuse(EINVAL, "an iWARP connection is established by itself");
}

void Connection::disconnect() {
  if (endpoint_ != nullptr) endpoint_->qp().enter_error();
}

void Connection::on_room() {
  if (endpoint_ != nullptr) endpoint_->on_room();
}

void Connection::on_end(int error, bool in_mid_frame) {
  record(trace::Kind::stream_received, error == 0 ? StreamStep::close : StreamStep::reset);
  if (state_ != State::open) return fail_handshake(error != 0 ? error : ECONNRESET);
  // What a local peer sent on the direct path before it closed comes first, and may stop the QP.
  drain_local_peers();
  if (endpoint_ != nullptr) endpoint_->on_end(error, in_mid_frame);
}

// The events are those of Linux.
void Connection::fail_handshake(int error) {
  if (state_ != request_sent) {
    close_pipe();
    return on_request_or_failure();
  }
  switch (error) {
    case ECONNREFUSED: return fail(RDMA_CM_EVENT_REJECTED, error, Failure::port_closed);
    case EPIPE:
    case ECONNRESET: return fail(RDMA_CM_EVENT_REJECTED, ECONNRESET, Failure::stream_rejected);
    case ETIMEDOUT: return fail(RDMA_CM_EVENT_UNREACHABLE, error, Failure::handshake_unanswered);
    default: return fail(RDMA_CM_EVENT_CONNECT_ERROR, error, Failure::handshake_failed);
  }
}

void Connection::fail(rdma_cm_event_type event, int error, Failure failure, ConstBytes data) {
  close_pipe();
  handler_->on_event(
      {.event = event, .status = -error, .failure = failure, .rejection_data = data});
}

void Connection::close_pipe() {
  state_ = over;
  timeout_.stop();
  if (pipe_ == nullptr) return;
  record(trace::Kind::stream_sent, StreamStep::close);
  std::exchange(pipe_, nullptr)->close();
}

}  // namespace urnic::iwarp
