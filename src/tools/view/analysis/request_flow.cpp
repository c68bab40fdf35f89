#include "tools/view/analysis/request_flow.hpp"

#include <algorithm>

#include "tools/view/analysis/inference.hpp"
#include "tools/view/analysis/messages.hpp"
#include "tools/view/model/decode.hpp"
#include "tools/view/model/names.hpp"

namespace urnic::view {
namespace {

// Applies a flow's responses. Each acknowledges all earlier PSNs.
class Acknowledgements {
 public:
  Acknowledgements(const RequestFlow& flow, bool sets_status)
      : flow_(flow), sets_status_(sets_status) {}

  void take(const Step& response, Op* owner) {
    const bool is_ack = response.opcode().role == protocol::Role::acknowledge && !response.is_nak();
    const uint64_t covered = response.psn + (is_ack ? 1 : 0);
    for (; next_ < flow_.ops.size() && flow_.ops[next_]->end_psn() <= covered; ++next_) {
      // The message goes on behind its last packet that was seen, so more must be acknowledged.
      if (flow_.ops[next_]->is_open &&
          (flow_.ops[next_]->end_psn() == covered || response.is_fatal_nak()))
        break;
      cover(*flow_.ops[next_], response, flow_.ops[next_] == owner);
    }
    if (sets_status_ && response.is_fatal_nak() &&
        (owner == nullptr || owner->status == Status::unfinished)) {
      fail(owner, response);
    }
  }

 private:
  void cover(Op& op, const Step& response, bool is_its_own) const {
    if (sets_status_ && op.status == Status::unfinished) op.status = Status::ok;
    if (is_its_own || op.awaits_response()) return;
    Step& copy = op.steps.emplace_back(response);
    copy.flags = Step::shared;
    copy.kind = Step::Kind::packet;
    copy.discard = trace::Discard::none;
  }

  // `owner` is null if the refused packet was not seen.
  void fail(Op* owner, const Step& nak) {
    const bool is_known = nak.syndrome.detail() <= raw(core::Nak::remote_operation);
    if (owner != nullptr) {
      owner->status = Status::failed;
      owner->failure =
          core::failure_of(is_known ? core::Nak{nak.syndrome.detail()} : core::Nak::none);
    }
    // Requests already sent after it are flushed. Later ones belong to a QP that was reset.
    for (size_t later = next_; later < flow_.ops.size(); ++later) {
      Op& other = *flow_.ops[later];
      if (other.steps.empty()) break;
      if (other.status == Status::unfinished && other.first_psn > nak.psn)
        other.status = Status::flushed;
    }
  }

  const RequestFlow& flow_;
  bool sets_status_;  // True if no trace gives the operations' statuses.
  size_t next_ = 0;
};

// Datagrams need not have PSNs in sequence, or even different ones.
void renumber_datagrams(RequestFlow& flow) {
  uint64_t count = 0;
  for (Step& step : flow.steps) {
    if (step.is_request()) ++count;
    step.psn = count << 24 | protocol::Psn(step.psn).value();
  }
}

// A READ request stands for the PSNs of all its responses.
void count_read_psns(const Recording& recording, RequestFlow& flow) {
  for (Step& step : flow.steps) {
    if (!step.is_request() || step.opcode().operation != Operation::read) continue;
    const Op* op = flow.op_from(step.psn);
    if (flow.mtu != 0 && !step.has(Step::truncated)) {
      step.value = flow.packets_in(request_of(recording, step).length);
    } else if (op != nullptr) {
      step.value = static_cast<int64_t>(op->end_psn() - step.psn);
    }
  }
}

}  // namespace

Step& RequestFlow::add_packet(Step step) {
  if (step.is_cnp()) {
    step.psn = latest_request_psn;
  } else if (latest_psn == 0) {
    step.psn = latest_psn = protocol::Psn(step.psn).widened() + (uint64_t{1} << 40);
  } else {
    step.psn = latest_psn = protocol::Psn(step.psn).near(latest_psn);
  }
  if (step.is_request()) latest_request_psn = step.psn;
  if (mtu == 0 && step.opcode().has_payload() && !closes_message(step.opcode().position)) {
    mtu = step.bytes;
  }
  return steps.emplace_back(step);
}

uint32_t RequestFlow::packets_in(uint32_t length) const {
  return mtu == 0 || length <= mtu ? 1 : static_cast<uint32_t>(divide_up(length, mtu));
}

Op* RequestFlow::op_from(uint64_t psn) const {
  const auto found = std::partition_point(ops.begin(), ops.end(),
                                          [&](const Op* op) { return op->end_psn() <= psn; });
  return found == ops.end() ? nullptr : *found;
}

size_t assign_steps_to_ops(Recording& recording, RequestFlow& flow) {
  const Connection connection = recording.connections[flow.connection];
  const bool requester_traced = recording.parties[connection.requester.party].traced;
  const bool responder_traced = recording.parties[connection.responder.party].traced;
  if (!requester_traced && connection.service == Service::ud) renumber_datagrams(flow);
  if (recording.from_captures && is_reliable(connection.service)) find_alterations(flow);
  if (!requester_traced) find_messages(recording, flow);
  count_read_psns(recording, flow);
  if (!requester_traced) infer_missing_requests(flow, connection.service, recording.from_captures);
  if (!responder_traced && is_reliable(connection.service)) infer_responder_actions(flow);

  Acknowledgements acknowledgements(flow, !requester_traced);
  const Step::Kind received_kind = requester_traced ? Step::Kind::arrival : Step::Kind::packet;
  size_t without_op = 0;
  for (Op* op = nullptr; !flow.steps.empty(); flow.steps.pop_front()) {
    const Step& step = flow.steps.front();
    if (op == nullptr || step.psn < op->first_psn || step.psn >= op->end_psn()) {
      op = flow.op_from(step.psn);
    }
    // A NAK that ends a request says nothing about the next one, which it would otherwise join.
    const bool is_notable = step.is_nak() || step.is_cnp() || step.has(Step::inferred);
    const bool is_its_own = op != nullptr && step.psn >= op->first_psn;
    if (is_its_own || (op != nullptr && is_notable && (requester_traced || !step.is_fatal_nak()))) {
      op->steps.push_back(step);
    } else if (step.kind == Step::Kind::packet) {
      without_op += step.has(Step::inferred) ? 0 : 1;
      if (is_notable)
        recording.events.push_back(
            {step.time, Event::Kind::packet, connection.requester,
             packet_name(step) + " that belongs to no request that was seen"});
    }
    if (step.kind == received_kind && step.side == Side::responder && !step.is_cnp() &&
        step.discard != trace::Discard::bad_icrc) {
      acknowledgements.take(step, is_its_own || requester_traced ? op : nullptr);
    }
  }
  flow.ops = {};
  return without_op;
}

}  // namespace urnic::view
