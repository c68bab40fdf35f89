#include "adapter/cm/ib_connection.hpp"

#include <array>
#include <utility>

#include "adapter/cm/connection.hpp"
#include "base/error.hpp"

namespace urnic::cm {
namespace {

using Kind = Message::Kind;
using Subject = Message::Subject;
using enum IbConnection::State;

// Linux's values: 16 tries of 4.3 seconds. urnic waits as long in all, but repeats sooner.
constexpr uint8_t response_timeout = 20;
constexpr uint8_t max_retries = 15;
constexpr uint8_t service_timeout = 24;
// The daemon rejects a local REQ that has no listener when it is first repeated.
constexpr Duration first_retry_delay = wait_for_local_listener;
constexpr Duration time_wait_length = 1s;
// A REJ or a SIDR REP may be lost, and the repeated request must not be taken for a new one.
constexpr Duration duplicate_request_window = 2 * timeout_of_exponent(response_timeout) + 1s;

constexpr std::array<std::string_view, 9> state_names{"waiting for the peer's reply",
                                                      "waiting to be accepted",
                                                      "accepted",
                                                      "waiting to be established",
                                                      "established",
                                                      "disconnecting",
                                                      "disconnected by the peer",
                                                      "over",
                                                      "over"};

}  // namespace

Message ExitMessage::message() const {
  return {.kind = kind,
          .transaction = local_id,
          .local_id = local_id,
          .remote_id = remote_id,
          .guid = guid,
          .qpn = remote_qpn,
          .subject = subject,
          .reason = reason};
}

std::optional<Message> reply_to_unmatched(const Message& message) {
  Message answer{.transaction = message.transaction,
                 .local_id = message.remote_id,
                 .remote_id = message.local_id,
                 .service_id = message.service_id};
  const auto as = [&](Kind kind, uint16_t reason = 0, Subject subject = Subject::req) {
    answer.kind = kind;
    answer.reason = reason;
    answer.subject = subject;
    return answer;
  };
  switch (message.kind) {
    case Kind::req: return as(Kind::rej, Message::no_listener);
    case Kind::rep: return as(Kind::rej, Message::unknown_connection, Subject::rep);
    case Kind::dreq: return as(Kind::drep);
    case Kind::sidr_req: return as(Kind::sidr_rep, Message::sidr_unsupported);
    default: return std::nullopt;
  }
}

IbConnection::IbConnection(base::Scheduler& scheduler, MadSender& mad_sender, const Address& peer,
                           uint32_t local_id, const Message& first, bool active,
                           std::function<void()> on_expired)
    : scheduler_(scheduler),
      mad_sender_(mad_sender),
      on_expired_(std::move(on_expired)),
      peer_(peer),
      local_id_(local_id),
      transaction_(active ? local_id : first.transaction),
      is_datagram_(first.kind == Kind::sidr_req),
      timer_(scheduler, [this] { on_timer(); }) {
  assert(first.opens_connection());
  if (active) {
    Message request = first;
    request.response_timeout = response_timeout;
    request.max_retries = max_retries;
    send_until_answered(request, req_sent);
  } else {
    remote_id_ = first.local_id;
    remote_qpn_ = first.qpn;
    last_sent_.service_id = first.service_id;
    enter(req_received);
  }
}

Message IbConnection::compose(Kind kind) const {
  return {.kind = kind, .service_id = last_sent_.service_id, .qpn = remote_qpn_};
}

void IbConnection::send(Message message) {
  assert(message.has_known_kind());
  message.transaction = transaction_;
  message.local_id = local_id_;
  message.remote_id = remote_id_;
  if (message.kind != Kind::mra) last_sent_ = message;
  mad_sender_.send(peer_, message);
}

void IbConnection::send_until_answered(const Message& message, State state) {
  last_sent_ = message;
  enter(state);
  send(message);
  retry_delay_ = first_retry_delay;
  retries_end_at_ = scheduler_.now() + timeout_of_exponent(response_timeout) * (max_retries + 1);
  timer_.start(retry_delay_);
}

void IbConnection::enter(State state) {
  state_ = state;
  was_established_ |= state == established || state == dreq_received || state == dreq_sent;
  timer_.stop();
  if (state == time_wait)
    timer_.start(was_established_ ? time_wait_length : duplicate_request_window);
  mad_sender_.set_exit_message(local_id_, exit_message());
}

void IbConnection::notify(IbEvent event, const Message& message) const {
  if (observer_ != nullptr) observer_->on_ib_event(event, message);
}

ExitMessage IbConnection::exit_message() const {
  ExitMessage exit_message{
      peer_,       last_sent_.guid, local_id_,      remote_id_,
      remote_qpn_, Kind::rej,       Subject::other, Message::rejected_by_program};
  if (state_ == req_sent) exit_message.reason = Message::timed_out;
  if (state_ == req_received) exit_message.subject = Subject::req;
  if (state_ == rep_received) exit_message.subject = Subject::rep;
  if (state_ == established || state_ == dreq_sent) exit_message.kind = Kind::dreq;
  if (state_ == dreq_received) exit_message.kind = Kind::drep;
  if (is_datagram_) {
    exit_message.kind = state_ == req_received ? Kind::sidr_rep : Kind::none;
    exit_message.reason = Message::sidr_rejected;
  }
  if (state_ >= time_wait) exit_message.kind = Kind::none;
  return exit_message;
}

void IbConnection::require(bool allowed, std::string_view action) const {
  if (!allowed)
    base::refuse(EINVAL, "cannot {} a connection that is {}", action, state_names[raw(state_)]);
}

void IbConnection::accept(const Message& reply) {
  require_acceptable();
  if (!is_datagram_) return send_until_answered(reply, rep_sent);
  Message with_service = reply;
  with_service.service_id = last_sent_.service_id;
  enter(time_wait);
  send(with_service);
}

void IbConnection::reject(uint16_t reason, ConstBytes private_data) {
  require(state_ == req_received || state_ == rep_received || state_ == rep_sent, "reject");
  Message message = compose(is_datagram_ ? Kind::sidr_rep : Kind::rej);
  base::require_at_most("private_data_len", private_data.size(), message.private_data().size());
  copy_bytes(message.private_data().data(), private_data);
  message.subject = exit_message().subject;
  message.reason = is_datagram_ ? Message::sidr_rejected : reason;
  enter(time_wait);
  send(message);
}

void IbConnection::establish() {
  if (state_ == established) base::refuse(EISCONN, "the connection is established already");
  require(state_ == rep_received || state_ == rep_sent, "establish");
  const bool is_active = state_ == rep_received;
  enter(established);
  if (is_active) {
    send(compose(Kind::rtu));
  } else {
    notify(IbEvent::established);
  }
}

// As in Linux, this succeeds without effect on a connection that is not up.
void IbConnection::disconnect() {
  if (state_ == established || state_ == rep_sent) {
    transaction_ = local_id_;
    send_until_answered(compose(Kind::dreq), dreq_sent);
  } else if (state_ == dreq_received) {
    enter(time_wait);
    send(compose(Kind::drep));
  }
}

void IbConnection::release() {
  observer_ = nullptr;
  if (state_ == established || state_ == dreq_received) return disconnect();
  if (state_ == dreq_sent || state_ == time_wait) return;
  const ExitMessage last_message = exit_message();
  enter(time_wait);
  if (last_message.kind != Kind::none) send(last_message.message());
}

void IbConnection::receive(const Message& message) {
  switch (message.kind) {
    case Kind::req:
    case Kind::sidr_req: return on_duplicate(Subject::req);
    case Kind::rep:
    case Kind::sidr_rep: return on_rep(message);
    case Kind::rej: return on_rej(message);
    case Kind::dreq: return on_dreq(message);
    case Kind::mra:
      if (state_ != req_sent && state_ != rep_sent) return;
      retries_end_at_ = std::max(retries_end_at_,
                                 scheduler_.now() + timeout_of_exponent(message.response_timeout));
      return;
    case Kind::rtu:
      if (state_ == rep_sent) establish();
      return;
    case Kind::drep:
      if (state_ != dreq_sent && state_ != dreq_received) return;
      // If both sides sent a DREQ, this side has had its event already.
      if (state_ == dreq_sent) notify(IbEvent::disconnected);
      return enter(time_wait);
    case Kind::none: return;
  }
}

// The peer has repeated a REQ or a REP: our program has not yet decided, or our answer was lost.
void IbConnection::on_duplicate(Subject subject) {
  const bool awaits_program = state_ == (subject == Subject::req ? req_received : rep_received);
  if (awaits_program && !is_datagram_) {
    send({.kind = Kind::mra, .response_timeout = service_timeout, .subject = subject});
    return;
  }
  // Only an answer is repeated, or two sides could keep each other busy for ever.
  const Kind kind = last_sent_.kind;
  const bool answers_it =
      subject == Subject::req ? kind == Kind::rep || kind == Kind::sidr_rep : kind == Kind::rtu;
  if (answers_it || kind == Kind::rej) mad_sender_.send(peer_, last_sent_);
}

void IbConnection::on_rep(const Message& message) {
  if (is_datagram_ != (message.kind == Kind::sidr_rep)) return;
  if (state_ != req_sent) return on_duplicate(Subject::rep);
  remote_id_ = message.local_id;
  remote_qpn_ = message.qpn;
  enter(is_datagram_ ? time_wait : rep_received);
  notify(IbEvent::replied, message);
}

void IbConnection::on_rej(const Message& message) {
  if (is_datagram_ || state_ >= dreq_received) return;
  const bool was_disconnecting = state_ == dreq_sent;
  enter(time_wait);
  notify(was_disconnecting ? IbEvent::disconnected : IbEvent::rejected, message);
}

void IbConnection::on_dreq(const Message& message) {
  if (is_datagram_ || state_ == req_sent || state_ == req_received || state_ == dreq_received)
    return;
  transaction_ = message.transaction;
  if (state_ >= time_wait) return send(compose(Kind::drep));
  // The DREQ has overtaken the RTU, or the RTU was lost.
  if (state_ == rep_sent) establish();
  const bool sent_dreq = state_ == dreq_sent;
  enter(dreq_received);
  notify(IbEvent::disconnected, message);
  if (sent_dreq) disconnect();
}

void IbConnection::on_timer() {
  if (state_ == time_wait) {
    state_ = over;
    if (observer_ == nullptr) return std::exchange(on_expired_, nullptr)();
    if (was_established_) notify(IbEvent::time_wait_over);
    return;
  }
  assert(state_ == req_sent || state_ == rep_sent || state_ == dreq_sent);
  if (scheduler_.now() < retries_end_at_) {
    mad_sender_.send(peer_, last_sent_);
    retry_delay_ = std::min(2 * retry_delay_, timeout_of_exponent(response_timeout));
    return timer_.start(retry_delay_);
  }
  const IbEvent event = state_ == dreq_sent ? IbEvent::disconnect_timed_out : IbEvent::unreachable;
  enter(time_wait);
  notify(event);
}

}  // namespace urnic::cm
