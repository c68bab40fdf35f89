#include "tools/view/analysis/inference.hpp"

#include <algorithm>
#include <utility>

namespace urnic::view {
namespace {

using trace::Discard;

// A retransmission after this much idle time is attributed to a timeout.
constexpr Timestamp shortest_timeout_ns = Duration(4ms).count();

uint64_t end_of(const Step& packet) { return packet.psn + static_cast<uint64_t>(packet.value); }

bool is_response(const Step& step) {
  return step.is_on_wire() && step.side == Side::responder && !step.is_cnp();
}

// Returns a step for the unseen packets from `first` to `end`, which were sent before `successor`.
Step missing(const Step& successor, const protocol::Opcode& opcode, uint64_t first, uint64_t end) {
  return {.time = successor.time,
          .psn = first,
          .value = static_cast<int64_t>(end - first),
          .order = successor.order,
          .flags = Step::inferred,
          .side = successor.side,
          .code = opcode.code};
}

Position position_in(const Op& op, uint64_t first, uint64_t end) {
  return end - first > 1 ? Position::middle
                         : position_of(first == op.first_psn, end == op.end_psn());
}

class GapFinder {
 public:
  GapFinder(RequestFlow& flow, Service service, bool is_capture)
      : flow_(flow), service_(service), is_capture_(is_capture) {
    for (const Step& step : flow.steps) {
      // The requester goes back to a packet that the responder lacks, and a NAK names one.
      if (step.is_request() && !seen_.empty() && step.psn <= seen_.back().first)
        wanted_again_.push_back(step.psn);
      if (step.is_sequence_nak()) wanted_again_.push_back(step.psn);
      if (step.is_request()) seen_.emplace_back(step.psn, seen_.size());
      if (is_response(step)) highest_acknowledged_ = std::max(highest_acknowledged_, step.psn);
    }
    std::sort(wanted_again_.begin(), wanted_again_.end());
    std::sort(seen_.begin(), seen_.end());
  }

  void run() {
    for (std::deque<Step> steps = std::exchange(flow_.steps, {}); !steps.empty();
         steps.pop_front()) {
      const Step& step = steps.front();
      if (step.is_request()) take_request(step);
      if (is_response(step)) {
        acknowledged_ = std::max(acknowledged_, step.psn + (step.is_nak() ? 0 : 1));
        awaits_receive_ = step.is_rnr_nak();
      }
      if (step.is_on_wire()) latest_time_ = step.time;
      flow_.steps.push_back(step);
    }
  }

 private:
  void take_request(const Step& request) {
    const bool is_resent = request.psn < unsent_;
    if (is_resent && is_reliable(service_)) add_wait(request);
    uint64_t first = next_ == unsent_ ? next_ : std::max(next_, acknowledged_);
    // After retransmitting, a requester may skip ahead to its first unsent PSN.
    if (!is_resent && first < unsent_ && !comes_later(first)) first = unsent_;
    if (next_ != 0) add_missing(request, first);
    ++requests_;
    next_ = end_of(request);
    unsent_ = std::max(unsent_, next_);
  }

  bool comes_later(uint64_t psn) const {
    const auto next_copy = std::lower_bound(seen_.begin(), seen_.end(), std::pair(psn, requests_));
    return next_copy != seen_.end() && next_copy->first == psn;
  }

  void add_wait(const Step& request) {
    const Timestamp idle_time = request.time - latest_time_;
    const bool after_rnr = std::exchange(awaits_receive_, false);
    if (!after_rnr && idle_time < shortest_timeout_ns) return;
    flow_.steps.push_back(
        {.time = request.time,
         .psn = request.psn,
         .value = idle_time,
         .order = request.order,
         .flags = Step::inferred,
         .kind = Step::Kind::timer,
         .code = raw(after_rnr ? trace::Timer::rnr_wait : trace::Timer::timeout)});
  }

  // Adds one step for each operation that the gap touches.
  void add_missing(const Step& successor, uint64_t first) {
    while (first < successor.psn) {
      const Op* op = flow_.op_from(first);
      if (op == nullptr) return;
      const bool is_inside = first >= op->first_psn;
      const uint64_t end = std::min(successor.psn, is_inside ? op->end_psn() : op->first_psn);
      const Position position =
          op->awaits_response() ? Position::only : position_in(*op, first, end);
      const Request request{.operation = Operation{raw(op->work)}, .tag_kind = op->tag};
      Step step =
          missing(successor, protocol::request_opcode(service_, request, position), first, end);
      // The opcodes of packets between two operations are unknown.
      if (!is_inside) step.flags |= Step::truncated;
      step.flags |= fate_of(first, end);
      flow_.steps.push_back(step);
      first = end;
    }
  }

  // A packet that was acknowledged and never resent was missed only by the capture.
  uint32_t fate_of(uint64_t first, uint64_t end) const {
    const bool was_delivered =
        !comes_later(first) && first < highest_acknowledged_ + (is_capture_ ? 1 : 0);
    if (!is_capture_) return was_delivered ? 0 : Step::lost;
    const auto wanted = std::lower_bound(wanted_again_.begin(), wanted_again_.end(), first);
    if (is_reliable(service_) && wanted != wanted_again_.end() && *wanted < end) return Step::lost;
    return was_delivered ? 0 : Step::unconfirmed;
  }

  RequestFlow& flow_;
  Service service_;
  bool is_capture_;
  std::vector<uint64_t> wanted_again_;
  std::vector<std::pair<uint64_t, size_t>> seen_;  // Each request's PSN, and how many came before.
  size_t requests_ = 0;
  uint64_t highest_acknowledged_ = 0;
  uint64_t acknowledged_ = 0;
  uint64_t next_ = 0;
  uint64_t unsent_ = 0;
  Timestamp latest_time_ = 0;
  bool awaits_receive_ = false;
};

void apply_nak(Step& request, const Step& nak) {
  if (request.psn > nak.psn) {
    request.discard = Discard::out_of_sequence;
    if (nak.is_fatal_nak()) request.flags |= Step::after_failure;
  } else if (nak.is_sequence_nak()) {
    request.flags |= Step::lost;
  } else if (nak.is_rnr_nak()) {
    request.failure = core::Failure::no_receive;
  } else if (nak.syndrome.detail() <= raw(core::Nak::remote_operation)) {
    request.failure = core::failure_of(core::Nak{nak.syndrome.detail()});
  }
}

// A NAK means that its PSN was not accepted, and that all later PSNs were dropped.
void apply_naks(RequestFlow& flow) {
  const Step* nak = nullptr;
  for (size_t index = flow.steps.size(); index-- > 0;) {
    Step* step = &flow.steps[index];
    if (step->is_nak() && (nak == nullptr || step->psn <= nak->psn)) nak = step;
    if (nak == nullptr || !step->is_request() || end_of(*step) <= nak->psn) continue;
    if (!step->has(Step::inferred) && step->discard == Discard::none) apply_nak(*step, *nak);
    // This NAK does not apply to earlier copies of the packet.
    if (step->psn <= nak->psn) nak = nullptr;
  }
}

}  // namespace

void infer_missing_requests(RequestFlow& flow, Service service, bool is_capture) {
  if (service != Service::ud) GapFinder(flow, service, is_capture).run();
}

// A damaged request is sent again, and a damaged response is asked for again.
void find_alterations(RequestFlow& flow) {
  uint64_t least_requested_later = UINT64_MAX;
  std::optional<uint64_t> most_answered_later;
  for (size_t index = flow.steps.size(); index-- > 0;) {
    Step& step = flow.steps[index];
    const uint64_t proof = step.psn + (step.is_request() ? 0 : 1);
    if (step.discard == Discard::bad_icrc && least_requested_later > step.psn &&
        most_answered_later >= proof) {
      step.discard = Discard::none;
      step.flags |= Step::altered;
    }
    if (step.is_request()) least_requested_later = std::min(least_requested_later, step.psn);
    if (is_response(step))
      most_answered_later =
          std::max(most_answered_later.value_or(0), step.psn - (step.is_sequence_nak() ? 1 : 0));
  }
}

void infer_responder_actions(RequestFlow& flow) {
  apply_naks(flow);
  uint64_t expected = 0;
  bool is_blocked = false;  // The expected packet was lost or refused, and has not come again.
  bool has_failed = false;
  uint64_t unanswered = 0;
  for (const Step& step : flow.steps) {
    if (is_response(step))
      unanswered = std::max(unanswered, step.psn + (step.is_sequence_nak() ? 0 : 1));
  }
  for (Step& step : flow.steps) {
    if (is_response(step) && !step.is_nak() && step.psn >= expected)
      is_blocked = has_failed = false;
    has_failed |= step.is_fatal_nak();
    if (!step.is_request()) continue;
    const bool got_through =
        !step.has(Step::lost) && step.discard == Discard::none && !core::failed(step.failure);
    if (step.psn < expected) {
      if (got_through) step.discard = Discard::duplicate;
    } else if ((is_blocked || has_failed) && step.psn > expected) {
      // The responder would have dropped the packet anyway, so no NAK proves a loss.
      if (step.has(Step::inferred) || step.discard != Discard::none) continue;
      step.flags = (step.flags & ~Step::lost) | (has_failed ? Step::after_failure : 0);
      step.discard = Discard::out_of_sequence;
    } else {
      expected = got_through ? end_of(step) : step.psn;
      is_blocked = !got_through;
    }
    if (got_through && step.psn >= unanswered && !step.has(Step::after_failure) &&
        (!is_blocked || step.psn < expected)) {
      step.flags |= Step::unconfirmed;
      step.discard = Discard::none;
    }
  }
}

void infer_missing_responses(Op& op, bool is_capture) {
  Service service = Service::rc;
  uint64_t next = 0;
  uint64_t wanted = 0;
  const auto is_request = [&](const Step& step) {
    return step.is_request() && !(is_capture && step.has(Step::inferred));
  };
  size_t requests_to_come = std::ranges::count_if(op.steps, is_request);
  std::vector<Step> steps;
  steps.reserve(op.steps.size());
  for (Step& step : op.steps) {
    if (is_request(step)) {
      service = step.opcode().service;
      next = wanted = step.psn;
      --requests_to_come;
    } else if (step.is_read_response()) {
      if (wanted == 0) next = wanted = step.psn;
      if (step.psn > next) {
        const Position position = position_in(op, next, step.psn);
        steps.push_back(missing(
            step, protocol::response_opcode(service, protocol::Role::read_response, position), next,
            step.psn));
        // If the READ ended without a retry, only the capture missed these responses.
        const bool was_lost = requests_to_come != 0 || (!is_capture && op.status != Status::ok);
        if (was_lost) steps.back().flags |= Step::lost;
        if (!was_lost) wanted = step.psn;
      }
      next = step.psn + 1;
      if (step.discard == Discard::none && step.psn != wanted) {
        step.discard = step.psn > wanted ? Discard::out_of_sequence : Discard::stale;
      }
      if (step.discard == Discard::none) ++wanted;
    }
    steps.push_back(step);
  }
  op.steps = std::move(steps);
}

}  // namespace urnic::view
