#include "tools/view/analysis/request_flow.hpp"

#include <algorithm>

#include "tools/view/analysis/inference.hpp"
#include "tools/view/analysis/messages.hpp"
#include "tools/view/model/decode.hpp"
#include "tools/view/model/names.hpp"

namespace urnic::view {
namespace {

// Follows the responses of a lane, each of which acknowledges all that came before it.
class Acknowledgements {
 public:
  Acknowledgements(const Lane& lane, bool decides) : lane_(lane), decides_(decides) {}

  void hear(const Step& response, Op* owner) {
    const bool is_ack = response.opcode().role == protocol::Role::acknowledge && !response.is_nak();
    const uint64_t covered = response.psn + (is_ack ? 1 : 0);
    for (; next_ < lane_.ops.size() && lane_.ops[next_]->end_psn() <= covered; ++next_) {
      cover(*lane_.ops[next_], response, lane_.ops[next_] == owner);
    }
    const bool is_fatal =
        response.is_nak() && !response.is_rnr_nak() && !response.is_sequence_nak();
    if (decides_ && is_fatal && owner != nullptr && owner->status == Status::unfinished) {
      fail(*owner, response);
    }
  }

 private:
  void cover(Op& op, const Step& response, bool is_its_own) const {
    if (decides_ && op.status == Status::unfinished) op.status = Status::ok;
    if (is_its_own || op.awaits_response()) return;
    Step& copy = op.steps.emplace_back(response);
    copy.flags = Step::shared;
    copy.kind = Step::Kind::packet;
    copy.discard = trace::Discard::none;
  }

  void fail(Op& op, const Step& nak) {
    op.status = Status::failed;
    const bool is_known = nak.syndrome.detail() <= raw(core::Nak::remote_operation);
    op.failure = core::failure_of(is_known ? core::Nak{nak.syndrome.detail()} : core::Nak::none);
    // What had been sent behind it is flushed. Later requests belong to a QP that was reset.
    for (size_t later = next_; later < lane_.ops.size(); ++later) {
      Op& other = *lane_.ops[later];
      if (other.steps.empty()) break;
      if (other.status == Status::unfinished) other.status = Status::flushed;
    }
  }

  const Lane& lane_;
  bool decides_;  // No trace tells how the operations ended.
  size_t next_ = 0;
};

// Datagrams need not have PSNs in sequence, or even different ones.
void set_datagrams_apart(Lane& lane) {
  uint64_t count = 0;
  for (Step& step : lane.steps) {
    if (step.is_request()) ++count;
    step.psn = count << 24 | protocol::Psn(step.psn).value();
  }
}

// A READ request stands for the PSNs of all its responses.
void count_read_psns(const Story& story, Lane& lane) {
  for (Step& step : lane.steps) {
    if (!step.is_request() || step.opcode().operation != Operation::read) continue;
    const Op* op = lane.op_from(step.psn);
    if (lane.mtu != 0 && !step.has(Step::cut)) {
      step.value = lane.packets_in(request_of(story, step).length);
    } else if (op != nullptr) {
      step.value = static_cast<int64_t>(op->end_psn() - step.psn);
    }
  }
}

}  // namespace

Step& Lane::add_packet(Step step) {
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

uint32_t Lane::packets_in(uint32_t length) const {
  return mtu == 0 || length <= mtu ? 1 : static_cast<uint32_t>(divide_up(length, mtu));
}

Op* Lane::op_from(uint64_t psn) const {
  const auto found = std::partition_point(ops.begin(), ops.end(),
                                          [&](const Op* op) { return op->end_psn() <= psn; });
  return found == ops.end() ? nullptr : *found;
}

void sort_into_operations(Story& story, Lane& lane) {
  const Connection connection = story.connections[lane.connection];
  const bool requester_traced = story.parties[connection.requester.party].traced;
  const bool responder_traced = story.parties[connection.responder.party].traced;
  if (!requester_traced && connection.service == Service::ud) set_datagrams_apart(lane);
  if (!requester_traced) find_messages(story, lane);
  count_read_psns(story, lane);
  if (!requester_traced) infer_missing_requests(lane, connection.service);
  if (!responder_traced && is_reliable(connection.service)) infer_verdicts(lane);

  Acknowledgements acknowledgements(lane, !requester_traced);
  const Step::Kind heard = requester_traced ? Step::Kind::arrival : Step::Kind::packet;
  for (Op* op = nullptr; !lane.steps.empty(); lane.steps.pop_front()) {
    const Step& step = lane.steps.front();
    if (op == nullptr || step.psn < op->first_psn || step.psn >= op->end_psn()) {
      op = lane.op_from(step.psn);
    }
    const bool is_notable = step.is_nak() || step.is_cnp() || step.has(Step::inferred);
    if (op != nullptr && (step.psn >= op->first_psn || is_notable)) {
      op->steps.push_back(step);
    } else if (is_notable && step.kind == Step::Kind::packet) {
      story.events.push_back({step.time, Event::Kind::packet, connection.requester,
                              packet_name(step) + " that belongs to no request that was seen"});
    }
    if (step.kind == heard && step.side == Side::responder && !step.is_cnp() &&
        step.discard != trace::Discard::bad_icrc) {
      acknowledgements.hear(step, op);
    }
  }
  lane.ops = {};
}

}  // namespace urnic::view
