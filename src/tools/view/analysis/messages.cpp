#include "tools/view/analysis/messages.hpp"

#include <algorithm>
#include <tuple>

#include "tools/view/model/decode.hpp"

namespace urnic::view {
namespace {

// Takes packets in the order of their PSNs, so that losses and resends do not matter.
class MessageFinder {
 public:
  MessageFinder(Recording& recording, RequestFlow& flow)
      : recording_(recording),
        flow_(flow),
        service_(recording.connections[flow.connection].service) {}

  void take(const Step& packet) {
    if (!continues_message(packet)) open(packet);
    if (packet.is_request() && op_->awaits_response()) return;
    if (op_->work != work_of(packet.opcode().operation)) return;

    const auto index = static_cast<uint32_t>(packet.psn - op_->first_psn);
    op_->psns = std::max(op_->psns, index + 1);
    if (!length_is_known_) op_->length = index * flow_.mtu + packet.bytes;
    is_open_ = !closes_message(packet.opcode().position);
    op_->is_open = is_open_ && !span_is_known_;
    if (is_open_) return;
    is_answered_whole_ = true;
    if (packet.is_request()) op_->tag = packet.opcode().tag_kind();
    if (packet.is_request() && request_of(recording_, packet).solicited) {
      op_->flags |= trace::PostedBody::solicited;
    }
    op_->partial = !start_was_seen_;
    if (!is_reliable(service_)) op_->status = Status::ok;
  }

 private:
  bool continues_message(const Step& packet) const {
    if (op_ == nullptr) return false;
    const protocol::Opcode& opcode = packet.opcode();
    const bool is_same_work = op_->work == work_of(opcode.operation);
    if (packet.psn == op_->first_psn) return true;
    if (packet.is_request() && opcode.operation != Operation::read &&
        opens_message(opcode.position)) {
      return false;
    }
    if (packet.psn < op_->end_psn()) return is_same_work || !packet.is_request();
    if (!is_same_work || span_is_known_) return false;
    // Two missing packets may be this message's LAST and another's FIRST.
    const bool follows_request =
        op_->work == Work::read && op_->psns == 1 && start_was_seen_ && !is_open_;
    if (packet.psn > op_->end_psn() + 1 &&
        !(follows_request && packet.psn < op_->first_psn + most_read_psns()))
      return false;
    // A READ of unknown length is retried from the middle only after some responses have arrived.
    if (packet.is_request() && opcode.operation == Operation::read) return is_open_;
    const bool awaits_first = op_->work == Work::read && !is_answered_whole_;
    return !opens_message(opcode.position) && (is_open_ || awaits_first);
  }

  uint64_t most_read_psns() const {
    constexpr uint32_t least_mtu = 256;
    return length_is_known_ ? divide_up(op_->length, least_mtu) : 0;
  }

  void open(const Step& packet) {
    // Without the MTU, only the next message shows how many PSNs an unanswered READ has taken.
    if (op_ != nullptr && op_->work == Work::read && !span_is_known_ &&
        packet.psn > op_->end_psn() && packet.psn <= op_->first_psn + most_read_psns()) {
      op_->psns = static_cast<uint32_t>(packet.psn - op_->first_psn);
    }
    // A stated length that overlaps the next message is shortened.
    if (op_ != nullptr && op_->end_psn() > packet.psn) {
      op_->psns = static_cast<uint32_t>(packet.psn - op_->first_psn);
    }
    const protocol::Opcode& opcode = packet.opcode();
    const Request request = request_of(recording_, packet);
    start_was_seen_ = packet.is_request() && opens_message(opcode.position);
    length_is_known_ = start_was_seen_ && opcode.operation != Operation::send &&
                       (!packet.has(Step::truncated) || is_atomic(opcode.operation));
    const bool is_one_packet =
        awaits_response(opcode.operation) && opcode.operation != Operation::read;
    span_is_known_ = is_one_packet || (length_is_known_ && flow_.mtu != 0);
    is_open_ = is_answered_whole_ = false;

    op_ = &recording_.ops.emplace_back(Op{.work = work_of(opcode.operation),
                                          .partial = !length_is_known_,
                                          .connection = flow_.connection,
                                          .length = length_is_known_ ? request.length : 0,
                                          .rkey = request.rkey,
                                          .first_psn = packet.psn,
                                          .address = request.address});
    op_->psns = is_one_packet ? 1 : flow_.packets_in(op_->length);
    flow_.ops.push_back(op_);
  }

  Recording& recording_;
  RequestFlow& flow_;
  Service service_;
  Op* op_ = nullptr;
  bool start_was_seen_ = false;
  bool length_is_known_ = false;
  bool span_is_known_ = false;
  bool is_answered_whole_ = false;
  bool is_open_ = false;  // The message's latest packet was a FIRST or a MIDDLE.
};

}  // namespace

void find_messages(Recording& recording, RequestFlow& flow) {
  std::vector<const Step*> packets;
  for (const Step& step : flow.steps) {
    if (step.is_request() || step.is_read_response()) packets.push_back(&step);
  }
  // Among copies of one packet, prefer one that was captured and has a valid ICRC.
  const auto rank = [](const Step* step) {
    return std::tuple(step->psn, step->side, step->has(Step::inferred),
                      step->discard == trace::Discard::bad_icrc);
  };
  std::stable_sort(packets.begin(), packets.end(),
                   [&](const Step* left, const Step* right) { return rank(left) < rank(right); });

  MessageFinder finder(recording, flow);
  const Step* previous = nullptr;
  for (const Step* packet : packets) {
    const bool repeats =
        previous != nullptr && previous->psn == packet->psn && previous->side == packet->side;
    if (!repeats) finder.take(*packet);
    previous = packet;
  }
}

}  // namespace urnic::view
