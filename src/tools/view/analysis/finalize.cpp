#include "tools/view/analysis/finalize.hpp"

#include <algorithm>
#include <tuple>

#include "tools/view/analysis/inference.hpp"

namespace urnic::view {
namespace {

using Kind = Step::Kind;
using Steps = std::span<Step*>;

// What was sent this shortly before a trace filled up may have arrived unrecorded.
constexpr Instant longest_flight_ns = Duration(100ms).count();

constexpr Instant longest_unread_ns = Duration(10s).count();

// Sets the arrival aside for removal.
void fold_arrival(Step& sent, Step& arrival) {
  sent.arrived = std::max(arrival.time, sent.time);
  sent.discard = arrival.discard;
  sent.failure = arrival.failure;
  sent.flags |= arrival.flags & Step::checked;
  arrival.time = unknown_time;
}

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
    fold_arrival(*sent[--copies], arrival);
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

// `latest_delivered` is when the last packet left that is known to have gone the same way and
// arrived.
bool never_arrived(const Step& packet, const Op& op, const Party& receiver,
                   Instant latest_delivered) {
  if (packet.has(Step::never_arrives)) return true;
  if (!receiver.traced || packet.arrived != unknown_time) return false;
  // CNPs cannot be told apart.
  if (packet.has(Step::shared | Step::inferred) || packet.is_cnp()) return false;
  if (receiver.trace_full_at && packet.time > *receiver.trace_full_at - longest_flight_ns)
    return false;
  // A program that has all it needs may leave without reading the rest.
  return op.status == Status::failed || packet.time < latest_delivered ||
         packet.time + longest_unread_ns < receiver.last_arrival;
}

// A traced responder records its access for the first and the last packet of what it carries out.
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

void judge_from_packets(Op& op) {
  if (op.work == Work::read) infer_missing_responses(op);
  if (op.awaits_response() && op.status != Status::failed &&
      std::ranges::any_of(op.steps,
                          [&](const Step& step) { return is_final_response(step, op); })) {
    op.status = Status::ok;
  }
  // A traced responder knows more than its NAK told.
  for (const Step& step : op.steps) {
    const bool is_fatal = core::failed(step.failure) && step.failure != core::Failure::no_receive;
    if (op.status == Status::failed && step.is_request() && is_fatal) op.failure = step.failure;
  }
}

void set_span(Op& op) {
  // The receive may have been waiting for ever so long.
  const auto first = std::ranges::find_if(
      op.steps, [](const Step& step) { return step.kind != Kind::receive_posted; });
  op.start = op.posted != unknown_time || first == op.steps.end() ? op.posted : first->time;
  op.start = std::max<Instant>(op.start, 0);
  op.end = op.completed;
  if (op.end == unknown_time && !op.steps.empty()) op.end = op.steps.back().time;
  op.end = std::max(op.start, op.end);
}

// For each side of a connection.
using Deliveries = std::array<Instant, 2>;

void join_both_ends(Op& op, Deliveries& deliveries) {
  std::stable_sort(op.steps.begin(), op.steps.end(),
                   [](const Step& left, const Step& right) { return left.time < right.time; });
  pair_arrivals(op);
  op.steps.shrink_to_fit();
  for (const Step& step : op.steps) {
    if (step.kind != Kind::packet || step.arrived == unknown_time || step.has(Step::shared))
      continue;
    Instant& latest = deliveries[raw(step.side)];
    latest = std::max(latest, step.time);
  }
}

void mark_fates(const Story& story, Op& op, const Deliveries& deliveries) {
  for (Step& step : op.steps) {
    if (step.kind != Kind::packet) continue;
    const Party& receiver =
        story.party_of(op, step.side == Side::requester ? Side::responder : Side::requester);
    if (never_arrived(step, op, receiver, deliveries[raw(step.side)])) step.flags |= Step::lost;
    if (was_ignored(step, receiver)) step.discard = trace::Discard::no_qp;
  }
}

}  // namespace

void review(Story& story) {
  std::vector<Deliveries> deliveries(story.connections.size());
  if (!story.from_captures) {
    for (Op& op : story.ops) join_both_ends(op, deliveries[op.connection]);
  }
  for (Op& op : story.ops) {
    if (is_request(op.work)) {
      if (op.posted == unknown_time) judge_from_packets(op);
      mark_resends(op);
      mark_fates(story, op, deliveries[op.connection]);
    }
    set_span(op);
  }
}

}  // namespace urnic::view
