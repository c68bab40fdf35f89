#include "adapter/transport/iwarp/engine/requester.hpp"

#include "adapter/core/short_path.hpp"

namespace urnic::iwarp {
namespace {

using protocol::Fpdu;
using protocol::Rdmap;

// An empty message needs no key, but some adapters refuse STag 0 even so.
Key stag_for(Key key) { return key == Key{} ? Key{1} : key; }

// A Read Response is addressed to the first SGE, and continues from there into the others.
ibv_sge sink_of(const core::SendWqe& wqe) {
  ibv_sge sink = wqe.sges().empty() ? ibv_sge{} : wqe.sges().front();
  sink.lkey = raw(stag_for(Key{sink.lkey}));
  return sink;
}

Rdmap send_opcode(const Request& request) {
  if (request.tag_kind == Tag::invalidate)
    return request.solicited ? Rdmap::send_solicited_invalidate : Rdmap::send_invalidate;
  return request.solicited ? Rdmap::send_solicited : Rdmap::send;
}

}  // namespace

bool Requester::send_next() {
  core::SendWqe* wqe = framer_.is_short ? sends_.next_request() : sends_.next();
  if (wqe == nullptr) return false;
  return awaits_response(wqe->request().operation) ? send_read_or_atomic(*wqe) : send_payload(*wqe);
}

void Requester::send_empty_write() { framer_.add({.opcode = Rdmap::write, .stag = stag_for({})}); }

bool Requester::send_read_or_atomic(const core::SendWqe& wqe) {
  if (!qp_.may_send_read_or_atomic(outstanding_reads_)) return false;
  const Request& request = wqe.request();
  Fpdu fpdu{.source_stag = stag_for(request.rkey), .source_offset = request.address};
  if (request.operation == Operation::read) {
    fpdu.opcode = Rdmap::read_request;
    fpdu.sink_stag = Key{sink_of(wqe).lkey};
    fpdu.sink_offset = sink_of(wqe).addr;
    fpdu.read_bytes = request.length;
  } else {
    const bool swaps = request.operation == Operation::compare_swap;
    fpdu.opcode = Rdmap::atomic_request;
    fpdu.atomic_kind = swaps ? Fpdu::compare_swap : Fpdu::fetch_add;
    fpdu.request_id = framer_.next_msn(protocol::DdpQueue::reads);
    fpdu.operand = request.operand;
    fpdu.operand_mask = swaps ? UINT64_MAX : 0;
    fpdu.compare = request.compare;
    fpdu.compare_mask = UINT64_MAX;
  }
  framer_.add(fpdu);
  ++outstanding_reads_;
  ++in_flight_;
  sends_.advance();
  return true;
}

bool Requester::send_payload(core::SendWqe& wqe) {
  const Request& request = wqe.request();
  const uint32_t size = std::min(request.length - sent_bytes_, framer_.max_payload_bytes());
  const bool is_last = sent_bytes_ + size == request.length;
  const Fpdu fpdu =
      request.operation == Operation::write
          ? Fpdu{Rdmap::write, is_last, stag_for(request.rkey), request.address + sent_bytes_}
          : Fpdu{send_opcode(request), is_last, Key{request.tag}, sent_bytes_};
  const Bytes payload = framer_.begin(fpdu, size);
  if (!framer_.copy_and_fold(payload, sends_.place_of(wqe), sent_bytes_) &&
      !sends_.fetch(wqe, sent_bytes_, payload)) {
    // The message will never be finished, and must not hold up responses until it has failed.
    sent_bytes_ = 0;
    return true;
  }
  framer_.commit();
  sent_bytes_ = is_last ? 0 : sent_bytes_ + size;
  if (!is_last) return true;
  if (request.tag_kind == Tag::immediate) {
    framer_.add({.opcode = request.solicited ? Rdmap::immediate_solicited : Rdmap::immediate,
                 .immediate = request.tag});
  }
  stream_ends_[sends_.position()] = framer_.pipe().committed();
  ++in_flight_;
  sends_.advance();
  return true;
}

bool Requester::stays_in_shard() const {
  return in_flight_ == 0 || sends_.can_complete_short(in_flight_);
}

bool Requester::complete_sent() {
  const uint64_t bytes_sent = framer_.pipe().bytes_sent();
  bool completed = false;
  for (; in_flight_ != 0; completed = true) {
    if (awaits_response(sends_.oldest()->request().operation) ||
        stream_ends_[sends_.oldest_position()] > bytes_sent)
      break;
    complete_oldest();
  }
  return completed;
}

void Requester::complete_oldest() {
  assert(in_flight_ != 0);
  --in_flight_;
  sends_.complete_oldest(core::Route::wire);
}

bool Requester::receive(const Fpdu& response) {
  complete_sent();
  if (outstanding_reads_ == 0) return false;
  const core::SendWqe& wqe = *sends_.oldest();
  const Request& request = wqe.request();
  ConstBytes bytes = response.payload;
  if (response.opcode == Rdmap::atomic_response) {
    if (!is_atomic(request.operation) || response.request_id != oldest_read_msn()) return false;
    bytes = bytes_of(response.operand);
  } else {
    const ibv_sge sink = sink_of(wqe);
    const bool is_aimed_rightly =
        raw(response.stag) == sink.lkey && response.offset == sink.addr + received_bytes_;
    const uint32_t rest = request.length - received_bytes_;
    if (request.operation != Operation::read || (!bytes.empty() && !is_aimed_rightly) ||
        (response.is_last ? bytes.size() != rest : bytes.size() > rest)) {
      return false;
    }
  }
  if (const core::Failure failure = sends_.try_store_response(received_bytes_, bytes);
      core::failed(failure)) {
    if (!framer_.is_short) sends_.fail_oldest(failure);
    return !framer_.is_short;
  }
  received_bytes_ += static_cast<uint32_t>(bytes.size());
  if (!response.is_last) return true;
  received_bytes_ = 0;
  --outstanding_reads_;
  complete_oldest();
  complete_sent();
  return true;
}

bool Requester::is_oldest(const Fpdu& quoted) {
  const core::SendWqe* oldest = sends_.oldest();
  if (oldest == nullptr) return false;
  const Request& request = oldest->request();
  if (quoted.row().queue == protocol::DdpQueue::reads) {
    return awaits_response(request.operation) && outstanding_reads_ != 0 &&
           quoted.msn == oldest_read_msn();
  }
  if (quoted.opcode == Rdmap::write) {
    return request.operation == Operation::write && quoted.stag == request.rkey &&
           quoted.offset - request.address < request.length;
  }
  return request.operation == Operation::send && in_flight_ == 0 &&
         quoted.row().queue == protocol::DdpQueue::sends &&
         quoted.msn == framer_.next_msn(protocol::DdpQueue::sends);
}

}  // namespace urnic::iwarp
