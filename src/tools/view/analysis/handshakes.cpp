#include "tools/view/analysis/handshakes.hpp"

namespace urnic::view {
namespace {

using Kind = protocol::CmMessage::Kind;

Work work_of(Kind kind) {
  if (kind == Kind::dreq || kind == Kind::drep) return Work::disconnect;
  return kind == Kind::sidr_req || kind == Kind::sidr_rep ? Work::resolve : Work::connect;
}

bool begins(Kind kind) { return kind == Kind::req || kind == Kind::dreq || kind == Kind::sidr_req; }

bool answers(Kind kind) {
  return kind == Kind::rep || kind == Kind::drep || kind == Kind::sidr_rep;
}

void update_status(Op& op, const protocol::CmMessage& message) {
  if (message.kind == Kind::rej || (message.kind == Kind::sidr_rep && message.reason != 0)) {
    op.status = Status::failed;
    op.reason = message.reason;
  } else if (message.kind == Kind::rtu || message.kind == Kind::drep ||
             message.kind == Kind::sidr_rep) {
    op.status = Status::ok;
  }
}

}  // namespace

Op* Handshakes::find(Work work, uint32_t id) const {
  const auto found = ops_.find({work, id});
  return found == ops_.end() ? nullptr : found->second;
}

Op& Handshakes::open(Work work, const protocol::CmMessage& message, uint32_t sender,
                     uint32_t receiver) {
  const bool from_requester = begins(message.kind) || message.kind == Kind::rtu;
  Connection connection{
      {from_requester ? sender : receiver}, {from_requester ? receiver : sender}, Service::ud};
  if (message.kind == Kind::req) connection.requester.qp = qp_if_named(message.qpn);
  if (message.kind == Kind::dreq) connection.responder.qp = qp_if_named(message.qpn);
  Op& op = recording_.ops.emplace_back(Op{.work = work,
                                          .partial = !begins(message.kind),
                                          .connection = recording_.add(connection),
                                          .address = message.service_id});
  ops_[{work, from_requester ? message.local_id : message.remote_id}] = &op;
  return op;
}

const Op& Handshakes::add(const protocol::CmMessage& message, Step step, uint32_t sender,
                          uint32_t receiver) {
  const Work work = work_of(message.kind);
  Op* op = answers(message.kind) ? nullptr : find(work, message.local_id);
  // Ids are only unique within a host, and only for a while.
  if (op != nullptr && recording_.from_captures &&
      recording_.connections[op->connection].requester.party != sender) {
    op = nullptr;
  }
  bool from_requester = op != nullptr;
  if (op == nullptr && !begins(message.kind)) op = find(work, message.remote_id);
  if (op == nullptr) {
    op = &open(work, message, sender, receiver);
    from_requester = begins(message.kind) || message.kind == Kind::rtu;
  }

  // The process behind an address is known only once that process records a message.
  Connection& connection = recording_.connections[op->connection];
  Endpoint& from = from_requester ? connection.requester : connection.responder;
  Endpoint& to = from_requester ? connection.responder : connection.requester;
  if (recording_.parties[sender].traced) from.party = sender;
  if (recording_.parties[receiver].traced) to.party = receiver;
  if (answers(message.kind) && qp_if_named(message.qpn)) from.qp = message.qpn;

  step.side = from_requester ? Side::requester : Side::responder;
  step.psn = raw(message.kind);
  step.value = raw(message.kind);
  op->steps.push_back(step);
  update_status(*op, message);
  return *op;
}

}  // namespace urnic::view
