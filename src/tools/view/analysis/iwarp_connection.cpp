#include "tools/view/analysis/iwarp_connection.hpp"

#include <algorithm>
#include <utility>

#include "tools/view/model/decode.hpp"

namespace urnic::view {
namespace {

using Kind = Step::Kind;
using protocol::Fpdu;
using protocol::Rdmap;
using trace::StreamStep;

// How many requests may have lost their responses to one gap in a capture.
constexpr ptrdiff_t requests_searched = 1024;

bool is_immediate(const Fpdu& fpdu) { return fpdu.row().tag_kind == Tag::immediate; }

// A Terminate quotes the DDP header. Stacks differ in the length, and in the flag "last".
bool is_quoted(ConstBytes headers, ConstBytes quote) {
  constexpr size_t first = protocol::fpdu_length_bytes + 1;
  const size_t end = protocol::fpdu_length_bytes + ((raw(headers[2]) & 0x80U) != 0 ? 14 : 18);
  return quote.size() >= end &&
         std::ranges::equal(headers.first(end).subspan(first), quote.first(end).subspan(first));
}

// A READ or an atomic whose response is due.
struct OutstandingRequest {
  Op* op;
  Fpdu request;
  Timestamp time;
  bool is_its_last;
  uint64_t bytes_answered = 0;

  bool is_answered_by(const Fpdu& response, uint32_t bytes) const {
    if (response.opcode == Rdmap::atomic_response) {
      return request.opcode == Rdmap::atomic_request && request.request_id == response.request_id;
    }
    if (request.opcode != Rdmap::read_request) return false;
    // An empty response need not have a valid STag or offset.
    if (request.read_bytes == 0) return bytes == 0;
    const uint64_t place = response.offset - request.sink_offset;
    return request.sink_stag == response.stag && place >= bytes_answered &&
           place <= request.read_bytes && bytes <= request.read_bytes - place;
  }
};

// The requests of one end, and their responses.
class Requests {
 public:
  Requests(Recording& recording, IwarpEnd& requester, const Endpoint& responder)
      : recording_(recording), requester_(requester), responder_(responder) {}

  // The requester's first FPDU is the empty ready-to-receive message that ends `handshake`.
  void expect_ready_message(Op& handshake) { handshake_ = &handshake; }
  void take_request(Step step);
  void take_response(Step step);
  void take_effect(const Step& step);

  const std::vector<Op*>& ops() const { return ops_; }
  bool has_gaps = false;

 private:
  bool continues(const Step& step, const Fpdu& fpdu) const;
  void open(const Step& step, const Request& request);
  Op& add(Op op);

  Recording& recording_;
  IwarpEnd& requester_;
  Endpoint responder_;
  std::optional<uint32_t> connection_;
  Op* handshake_ = nullptr;
  std::vector<Op*> ops_;
  std::deque<OutstandingRequest> outstanding_;
  Op* orphan_read_ = nullptr;  // A READ whose request was not seen, while its response goes on.
  // The state of the latest request.
  Op* op_ = nullptr;
  Fpdu previous_;
  uint64_t bytes_ = 0;
  bool start_was_seen_ = false;
};

Op& Requests::add(Op op) {
  if (!connection_) {
    connection_ = recording_.add({requester_.end, responder_, Service::rc, Transport::iwarp});
  }
  op.connection = *connection_;
  return recording_.ops.emplace_back(std::move(op));
}

bool Requests::continues(const Step& step, const Fpdu& fpdu) const {
  if (op_ == nullptr || !is_request(op_->work)) return false;
  const bool follows_gap = step.has(Step::after_gap);
  if (is_immediate(fpdu)) {
    return previous_.opcode == Rdmap::write && !follows_gap &&
           (!op_->is_traced() || op_->tag == Tag::immediate);
  }
  if (fpdu.opcode != previous_.opcode) return false;
  if (fpdu.opcode == Rdmap::read_request) return op_->is_traced() && bytes_ < op_->length;
  if (previous_.is_last) return false;
  if (fpdu.opcode != Rdmap::write) return fpdu.msn == previous_.msn;
  // The missing payload must fit in the gap.
  return !follows_gap || (fpdu.stag == previous_.stag && fpdu.offset - (op_->address + bytes_) <
                                                             static_cast<uint64_t>(step.value));
}

void Requests::open(const Step& step, const Request& request) {
  const Work work = work_of(request.operation);
  std::deque<Op*>& fetched = requester_.fetched;
  while (!fetched.empty() && !is_request(fetched.front()->work)) fetched.pop_front();
  if (!fetched.empty() && fetched.front()->work == work) {
    op_ = fetched.front();
    fetched.pop_front();
  } else {
    op_ = &add({.work = work, .rkey = request.rkey, .address = request.address});
  }
  ops_.push_back(op_);
  bytes_ = 0;
  // A Write's headers do not show where its message began.
  start_was_seen_ = work != Work::write || !step.has(Step::after_gap);
}

void Requests::take_request(Step step) {
  const Fpdu fpdu = fpdu_of(recording_, step);
  const Request request = protocol::request_in(fpdu, step.bytes);
  if (Op* handshake = std::exchange(handshake_, nullptr);
      handshake != nullptr && request.length == 0 && !step.has(Step::after_gap)) {
    op_ = ops_.emplace_back(handshake);
    op_->steps.push_back(step);
    if (fpdu.opcode == Rdmap::read_request) outstanding_.push_back({op_, fpdu, step.time, true});
    return;
  }
  if (!continues(step, fpdu)) {
    open(step, request);
    const bool is_send = request.operation == Operation::send;
    if (is_send ? fpdu.offset == 0 : start_was_seen_) step.flags |= Step::opens;
  }
  previous_ = fpdu;
  if (request.operation == Operation::send) bytes_ = fpdu.offset;
  if (fpdu.opcode == Rdmap::write && step.has(Step::after_gap)) bytes_ = fpdu.offset - op_->address;
  bytes_ += request.length;
  if (fpdu.row().queue == protocol::DdpQueue::sends || op_->awaits_response()) {
    op_->first_psn = fpdu.msn;
    op_->psns = 1;
  }
  op_->steps.push_back(step);
  if (op_->awaits_response()) {
    outstanding_.push_back({op_, fpdu, step.time, !op_->is_traced() || bytes_ >= op_->length});
  }
  if (op_->is_traced()) return;

  op_->length = static_cast<uint32_t>(std::min<uint64_t>(bytes_, UINT32_MAX));
  op_->tag = request.tag_kind;
  if (request.solicited) op_->flags |= trace::PostedBody::solicited;
  op_->partial = !start_was_seen_ || !fpdu.is_last;
  if (fpdu.is_last && !op_->awaits_response()) op_->status = Status::ok;
}

void Requests::take_effect(const Step& step) {
  if (op_ != nullptr && is_request(op_->work)) op_->steps.push_back(step);
}

// Responses come in the order of their requests.
void Requests::take_response(Step step) {
  const Fpdu fpdu = fpdu_of(recording_, step);
  const auto last = outstanding_.begin() + std::min(std::ssize(outstanding_), requests_searched);
  const auto found =
      std::find_if(outstanding_.begin(), last, [&](const OutstandingRequest& outstanding) {
        return outstanding.is_answered_by(fpdu, step.bytes) &&
               (!has_gaps || outstanding.time <= step.time);
      });
  if (step.has(Step::after_gap)) orphan_read_ = nullptr;
  Op* op = orphan_read_;
  bool ends_op = fpdu.is_last;
  if (found != last && orphan_read_ == nullptr) {
    op = found->op;
    ends_op = fpdu.is_last && found->is_its_last;
    step.time = std::max(step.time, found->time);
    if (fpdu.offset == found->request.sink_offset) step.flags |= Step::opens;
    found->bytes_answered = fpdu.offset - found->request.sink_offset + step.bytes;
    outstanding_.erase(outstanding_.begin(), fpdu.is_last ? found + 1 : found);
  } else if (fpdu.opcode == Rdmap::read_response) {
    if (op == nullptr) op = &add({.work = Work::read, .partial = true});
    op->length += step.bytes;
    orphan_read_ = fpdu.is_last ? nullptr : op;
  } else {
    recording_.events.push_back({step.time, Event::Kind::packet, requester_.end,
                                 "Atomic Response that belongs to no request that was seen"});
    return;
  }
  op->steps.push_back(step);
  if (ends_op && !op->is_traced()) op->status = Status::ok;
}

// The FPDU that a Terminate refers to.
struct RefusedFpdu {
  size_t op = 0;  // An index into the operations searched.
  size_t step = 0;
  bool is_a_guess = false;
};

class IwarpConnection {
 public:
  IwarpConnection(Recording& recording, std::array<IwarpEnd, 2>& ends)
      : recording_(recording),
        ends_(ends),
        requests_{Requests(recording, ends[0], ends[1].end),
                  Requests(recording, ends[1], ends[0].end)} {}

  void rebuild() {
    connect();
    for (const size_t from : {0, 1}) take_requests(from);
    for (const size_t from : {0, 1}) {
      std::deque<Step>& steps = ends_[from].steps;
      for (; !steps.empty(); steps.pop_front()) requests_[1 - from].take_response(steps.front());
    }
    disconnect();
  }

 private:
  struct SentStep {
    size_t from;
    Step step;
  };

  Op& open(Work work, size_t from) {
    const Connection connection{ends_[from].end, ends_[1 - from].end, Service::rc,
                                Transport::iwarp};
    return recording_.ops.emplace_back(Op{.work = work, .connection = recording_.add(connection)});
  }

  static void add(Op& op, Step step, bool by_requester) {
    step.side = by_requester ? Side::requester : Side::responder;
    if (!op.steps.empty()) step.time = std::max(step.time, op.steps.back().time);
    op.steps.push_back(step);
  }

  void connect() {
    std::vector<SentStep> frames;
    for (const size_t from : {0, 1}) {
      const std::deque<Step>& steps = ends_[from].steps;
      if (!steps.empty() && steps.front().is_mpa_frame()) frames.push_back({from, steps.front()});
    }
    if (frames.empty()) return;
    std::ranges::stable_sort(frames, {}, [](const SentStep& sent) { return sent.step.code; });
    const bool has_request = frames.front().step.is(StreamStep::request);
    active_ = has_request ? frames.front().from : 1 - frames.front().from;
    handshake_ = &open(Work::connect, active_);
    handshake_->partial = !has_request;
    for (const auto& [from, step] : frames) add(*handshake_, step, from == active_);

    const Step& answer = frames.back().step;
    if (answer.is(StreamStep::rejection)) handshake_->status = Status::failed;
    if (!answer.is(StreamStep::reply)) return;
    handshake_->status = Status::ok;
    if (answer.has(Step::peer_to_peer)) requests_[active_].expect_ready_message(*handshake_);
  }

  // Takes this end's requests, and leaves only the responses among its steps.
  void take_requests(size_t from) {
    std::deque<Step>& responses = ends_[from].steps;
    bool follows_request = false;
    for (std::deque<Step> steps = std::exchange(responses, {}); !steps.empty(); steps.pop_front()) {
      const Step& step = steps.front();
      if (step.has(Step::after_gap)) requests_[0].has_gaps = requests_[1].has_gaps = true;
      if (step.kind == Kind::stream || step.is_terminate()) {
        if (!step.is_mpa_frame()) closing_steps_.push_back({from, step});
        follows_request = false;
      } else if (step.kind == Kind::fpdu) {
        has_fpdus_ = true;
        follows_request = step.side == Side::requester;
        follows_request ? requests_[from].take_request(step) : responses.push_back(step);
      } else if (follows_request) {
        requests_[from].take_effect(step);
      }
    }
  }

  // Searches the FPDUs that `side` sent. Writes to one address have identical headers, and the
  // first of a run of them is the most likely.
  std::optional<RefusedFpdu> find_refused_fpdu(const Step& terminate, const std::vector<Op*>& ops,
                                               Side side) const {
    const ConstBytes quote = fpdu_of(recording_, terminate).payload;
    std::optional<RefusedFpdu> refused_fpdu;
    size_t latest_match = 0;
    for (size_t index = 0; index < ops.size(); ++index) {
      for (size_t at = 0; at < ops[index]->steps.size(); ++at) {
        const Step& step = ops[index]->steps[at];
        if (step.kind != Kind::fpdu || step.side != side) continue;
        const bool fits = is_quoted(recording_.headers_of(step), quote);
        if (step.discard == trace::Discard::bad_icrc ||
            (core::failed(step.failure) && (fits || quote.empty()))) {
          return RefusedFpdu{index, at};
        }
        if (!fits || (refused_fpdu && step.time > terminate.time)) continue;
        const bool is_another = refused_fpdu.has_value();
        if (!is_another || latest_match + 1 < index) refused_fpdu = RefusedFpdu{index, at};
        refused_fpdu->is_a_guess = is_another;
        latest_match = index;
      }
    }
    return refused_fpdu;
  }

  // Fails the operation that the Terminate quotes. Returns false if there is none.
  bool attach_terminate(size_t from, Step terminate) {
    for (const Side side : {Side::requester, Side::responder}) {
      const std::vector<Op*>& ops = requests_[side == Side::requester ? 1 - from : from].ops();
      const std::optional<RefusedFpdu> refused_fpdu = find_refused_fpdu(terminate, ops, side);
      if (!refused_fpdu) continue;
      Op& op = *ops[refused_fpdu->op];
      Step& refused = op.steps[refused_fpdu->step];
      refused.flags |= Step::terminated;
      terminate.time = std::max(terminate.time, refused.time);
      terminate.side = opposite(side);
      if (refused_fpdu->is_a_guess) terminate.flags |= Step::guessed;
      for (size_t index = refused_fpdu->op; index < ops.size(); ++index) {
        drop(*ops[index], index == refused_fpdu->op ? refused_fpdu->step + 1 : 0, side);
      }
      op.status = Status::failed;
      op.steps.push_back(terminate);
      std::ranges::stable_sort(op.steps, {}, &Step::time);
      return true;
    }
    return false;
  }

  // The receiver reads nothing after an FPDU that it refused.
  static void drop(Op& op, size_t first_step, Side side) {
    if (op.awaits_response() && op.status == Status::ok) return;
    for (Step& step : std::span(op.steps).subspan(first_step)) {
      if (step.kind != Kind::fpdu || step.side != side || step.has(Step::checked)) continue;
      step.discard = trace::Discard::no_qp;
      if (!op.is_traced()) op.status = Status::flushed;
    }
  }

  void flush_unanswered() {
    for (const Requests& requests : requests_) {
      for (Op* op : requests.ops()) {
        if (op->status == Status::unfinished && !op->is_traced() && !requests.has_gaps)
          op->status = Status::flushed;
      }
    }
  }

  void disconnect() {
    std::ranges::stable_sort(closing_steps_, {},
                             [](const SentStep& sent) { return sent.step.time; });
    // The FIN or RST after a failed handshake belongs to the CONNECT operation.
    const bool never_opened =
        handshake_ != nullptr && handshake_->status != Status::ok && !has_fpdus_;
    Op* op = never_opened ? handshake_ : nullptr;
    size_t requester = active_;
    bool was_terminated = false;
    for (const auto& [from, step] : closing_steps_) {
      const bool is_first_terminate = step.is_terminate() && !std::exchange(was_terminated, true);
      if (is_first_terminate && attach_terminate(from, step)) continue;
      if (op == nullptr) {
        requester = from;
        op = &open(Work::disconnect, from);
        op->status = step.is(StreamStep::reset) && !was_terminated ? Status::failed : Status::ok;
      }
      if (never_opened || is_first_terminate) op->status = Status::failed;
      add(*op, step, from == requester);
    }
    if (was_terminated) flush_unanswered();
  }

  Recording& recording_;
  std::array<IwarpEnd, 2>& ends_;
  std::array<Requests, 2> requests_;
  std::vector<SentStep> closing_steps_;
  Op* handshake_ = nullptr;
  size_t active_ = 0;
  bool has_fpdus_ = false;
};

}  // namespace

void rebuild_iwarp_connection(Recording& recording, std::array<IwarpEnd, 2>& ends) {
  IwarpConnection(recording, ends).rebuild();
}

}  // namespace urnic::view
