#include "tools/view/analysis/finalize.hpp"

#include <algorithm>
#include <cassert>
#include <tuple>

#include "tools/view/analysis/inference.hpp"

namespace urnic::view {
namespace {

using Kind = Step::Kind;
using Steps = std::span<Step*>;

// A packet sent this shortly before a trace filled up may have arrived unrecorded.
constexpr Timestamp max_flight_ns = Duration(100ms).count();

constexpr Timestamp max_unread_ns = Duration(10s).count();

// Copies of a packet cannot be told apart. Each arrival, from the last, takes the latest copy that
// was sent before it; so if two were sent and one came, the first is the lost one.
void pair_copies(Steps sent, Steps arrivals) {
  const auto dropped = std::remove_if(sent.begin(), sent.end(),
                                      [](Step* step) { return step->has(Step::never_arrives); });
  auto copies = static_cast<size_t>(dropped - sent.begin());
  // An injected duplicate arrives without having been sent.
  for (size_t left = std::min(arrivals.size(), copies); left > 0; --left) {
    Step& arrival = *arrivals[left - 1];
    while (copies > left && sent[copies - 1]->time > arrival.time) --copies;
    assert(copies >= left);
    sent[--copies]->merge_arrival(arrival);
    arrival.time = unknown_time;  // Marks the arrival for removal.
  }
}

void pair_arrivals(Op& op) {
  std::vector<Step*> packets;
  for (Step& step : op.steps) {
    if (step.is_on_wire() && !step.has(Step::shared | Step::inferred)) packets.push_back(&step);
  }
  const auto identity = [](const Step* step) {
    return std::tuple(step->is_cnp() ? 0 : step->psn, step->code, step->is_nak());
  };
  std::sort(packets.begin(), packets.end(), [&](const Step* left, const Step* right) {
    return std::tuple(identity(left), left->kind, left) <
           std::tuple(identity(right), right->kind, right);
  });
  for (auto first = packets.begin(); first != packets.end();) {
    const auto last = std::find_if(
        first, packets.end(), [&](const Step* step) { return identity(step) != identity(*first); });
    const auto arrivals =
        std::find_if(first, last, [](const Step* step) { return step->kind == Kind::arrival; });
    pair_copies({first, arrivals}, {arrivals, last});
    first = last;
  }
  std::erase_if(op.steps, [](const Step& step) { return step.time == unknown_time; });
  for (Step& step : op.steps) {
    if (step.kind != Kind::arrival) continue;
    step.kind = Kind::packet;
    step.arrived = step.time;
  }
}

// `latest_delivered` is the send time of the last packet that arrived in the same direction.
bool never_arrived(const Step& packet, const Op& op, const Party& receiver,
                   Timestamp latest_delivered) {
  if (packet.has(Step::never_arrives)) return true;
  if (!receiver.traced || packet.arrived != unknown_time) return false;
  // CNPs cannot be told apart.
  if (packet.has(Step::shared | Step::inferred) || packet.is_cnp()) return false;
  if (receiver.trace_full_at && packet.time > *receiver.trace_full_at - max_flight_ns) return false;
  // A program may exit without reading the last packets, so a loss needs more evidence.
  return op.status == Status::failed || packet.time < latest_delivered ||
         packet.time + max_unread_ns < receiver.last_arrival;
}

// A traced responder records a memory access for the first and last packet of each executed
// request.
bool was_ignored(const Step& packet, const Party& receiver) {
  return packet.is_request() && packet.opcode().position != Position::middle &&
         packet.arrived != unknown_time && !packet.has(Step::checked) &&
         packet.discard == trace::Discard::none && !core::failed(packet.failure) &&
         receiver.traced && !receiver.trace_full_at;
}

void mark_resends(Op& op) {
  uint64_t unrequested = 0;
  uint64_t unanswered = 0;
  for (Step& step : op.steps) {
    if (!step.is_request() && (!step.is_read_response() || step.has(Step::shared))) continue;
    uint64_t& unsent = step.is_request() ? unrequested : unanswered;
    if (step.psn < unsent) step.flags |= Step::resent;
    unsent = std::max(unsent, step.psn + static_cast<uint64_t>(step.value));
  }
}

bool is_final_response(const Step& step, const Op& op) {
  const bool is_result =
      step.is_read_response() ||
      (step.is_on_wire() && step.opcode().role == protocol::Role::atomic_acknowledge);
  return is_result && step.psn + 1 == op.end_psn() && closes_message(step.opcode().position) &&
         step.discard == trace::Discard::none && !step.has(Step::lost);
}

void infer_status(Op& op, bool is_capture) {
  if (op.work == Work::read) infer_missing_responses(op, is_capture);
  if (op.awaits_response() && op.status != Status::failed &&
      std::ranges::any_of(op.steps,
                          [&](const Step& step) { return is_final_response(step, op); })) {
    op.status = Status::ok;
  }
  // A responder's trace gives a more exact cause than its NAK.
  for (const Step& step : op.steps) {
    const bool is_fatal = core::failed(step.failure) && step.failure != core::Failure::no_receive;
    if (op.status == Status::failed && step.is_request() && is_fatal) op.failure = step.failure;
  }
}

void set_span(Op& op) {
  // A receive may have been posted long before, so it does not start the operation.
  const auto first = std::ranges::find_if(
      op.steps, [](const Step& step) { return step.kind != Kind::receive_posted; });
  op.start = op.is_traced() || first == op.steps.end() ? op.posted : first->time;
  op.start = std::max<Timestamp>(op.start, 0);
  op.end = op.completed;
  if (op.end == unknown_time && !op.steps.empty()) op.end = op.steps.back().time;
  op.end = std::max(op.start, op.end);
}

// For each side of a connection, the send time of its last packet that arrived.
using Deliveries = std::array<Timestamp, 2>;

void join_both_ends(Op& op, Deliveries& deliveries) {
  std::ranges::stable_sort(op.steps, {}, &Step::time);
  pair_arrivals(op);
  op.steps.shrink_to_fit();
  for (const Step& step : op.steps) {
    if (step.kind != Kind::packet || step.arrived == unknown_time || step.has(Step::shared))
      continue;
    Timestamp& latest = deliveries[raw(step.side)];
    latest = std::max(latest, step.time);
  }
}

void mark_losses_and_drops(const Recording& recording, Op& op, const Deliveries& deliveries) {
  for (Step& step : op.steps) {
    if (step.kind != Kind::packet) continue;
    const Party& receiver = recording.party_of(op, opposite(step.side));
    if (never_arrived(step, op, receiver, deliveries[raw(step.side)])) step.flags |= Step::lost;
    if (was_ignored(step, receiver)) step.discard = trace::Discard::no_qp;
  }
}

}  // namespace

void finalize_ops(Recording& recording) {
  std::vector<Deliveries> deliveries(recording.connections.size());
  if (!recording.from_captures) {
    for (Op& op : recording.ops) join_both_ends(op, deliveries[op.connection]);
  }
  for (Op& op : recording.ops) {
    if (is_request(op.work)) {
      if (!op.is_traced()) infer_status(op, recording.from_captures);
      mark_resends(op);
      mark_losses_and_drops(recording, op, deliveries[op.connection]);
    }
    set_span(op);
  }
}

}  // namespace urnic::view
