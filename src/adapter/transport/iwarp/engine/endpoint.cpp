#include "adapter/transport/iwarp/engine/endpoint.hpp"

#include <system_error>

#include "adapter/diagnostics/trace/trace.hpp"
#include "adapter/transport/iwarp/engine/terminate.hpp"
#include "base/text.hpp"

namespace urnic::iwarp {
namespace {

using core::Counter;
using core::Failure;
using protocol::Rdmap;
using protocol::TerminateCause;

constexpr Duration first_nudge_delay = 100ms;
constexpr Duration last_nudge_delay = 800ms;

bool is_response(const protocol::Fpdu& fpdu) {
  return fpdu.opcode == Rdmap::read_response || fpdu.opcode == Rdmap::atomic_response;
}

// More than this is worth a system call of its own.
constexpr size_t max_held_bytes = 32 * 1024;

class ShortScope {
 public:
  explicit ShortScope(Framer& framer) : framer_(framer) { framer.is_short = true; }
  ShortScope(const ShortScope&) = delete;
  ~ShortScope() { framer_.is_short = false; }

 private:
  Framer& framer_;
};

}  // namespace

Endpoint::Endpoint(core::QueuePair& qp)
    : qp_(qp),
      task_(qp.nic().scheduler, [this] { run(Cause::other); }),
      unblock_(qp.nic().scheduler,
               [this] {
                 if (qp_.state() == IBV_QPS_RTS && qp_.sends().has_unsent())
                   qp_.transport().ring_doorbell();
               }),
      nudge_timer_(qp.nic().scheduler, [this] { nudge(); }) {}

void Endpoint::attach(Pipe& pipe, Ready ready, std::function<void()> on_stop) {
  engines_.emplace(qp_, pipe, ready == Ready::peer);
  on_stop_ = std::move(on_stop);
  carries_requests_ = false;
  if (&qp_.send_shard() == &qp_.receive_shard()) pipe.join_shard(qp_.send_shard().index, *this);
  if (ready == Ready::this_side) engines_->requester.send_empty_write();
}

void Endpoint::start_sending() {
  const bool is_active_side_to_remote_peer = !blocks_sends_ && qp_.peer() == Qpn{};
  if (is_active_side_to_remote_peer) nudge_timer_.start(nudge_delay_ = first_nudge_delay);
}

// Soft-iWARP overlooks an FPDU that arrives just after its MPA reply, until more data follows. An
// empty Write supplies that data, and has no other effect on any stack.
void Endpoint::nudge() {
  Framer& framer = engines_->framer;
  if (framer.has_sent() && !engines_->requester.in_message() && framer.has_room()) {
    engines_->requester.send_empty_write();
  }
  on_room();
  if (nudge_delay_ < last_nudge_delay) nudge_timer_.start(nudge_delay_ *= 2);
}

void Endpoint::ring_doorbell() {
  if (blocks_sends_) return qp_.nic().error_observer->on_send_blocked(qp_);
  carries_requests_ = true;
  // A request that the short path could not stage may still wait for the next ones.
  if (!takes_short() || !send_short()) task_.schedule();
}

// The caller is in the middle of the peer's request, so the blocked WQEs are sent from a task.
void Endpoint::on_first_request() {
  if (std::exchange(blocks_sends_, false)) unblock_.schedule();
}

void Endpoint::stop() {
  blocks_sends_ = false;
  task_.cancel();
  nudge_timer_.stop();
  if (is_running()) std::exchange(on_stop_, nullptr)();
}

// One run fills the pipe once, so that other QPs and the program can run too.
void Endpoint::run(Cause cause) {
  if (!is_running()) return;
  Framer& framer = engines_->framer;
  bool has_more = true;
  while (has_more && framer.has_room()) has_more = send_next();
  if (!is_running()) return;
  Pipe& pipe = framer.pipe();
  const uint64_t unsent = pipe.committed() - pipe.bytes_sent();
  if (cause == Cause::post && !has_more && unsent < max_held_bytes && pipe.hold_back()) return;
  pipe.flush();
  if (framer.is_short && !engines_->requester.stays_in_shard()) {
    has_declined_ = true;
    return;
  }
  const bool completed = engines_->requester.complete_sent();
  const bool may_go_on = has_more ? pipe.bytes_sent() == pipe.committed() : completed;
  if (may_go_on && (has_more || qp_.sends().has_unsent())) run_later();
}

void Endpoint::run_later() {
  Pipe& pipe = engines_->framer.pipe();
  pipe.has_short_path() ? pipe.call_back() : task_.schedule();
}

bool Endpoint::run_short(Cause cause) {
  const ShortScope scope(engines_->framer);
  has_declined_ = false;
  run(cause);
  core::SendQueue& sends = qp_.sends();
  return !has_declined_ &&
         !(carries_requests_ && sends.has_local_work() && sends.next_request() == nullptr);
}

bool Endpoint::send_short() {
  return engines_->framer.pipe().run_post([this] { return run_short(Cause::post); });
}

// Requests and responses alternate as whole messages, because not every stack accepts them mixed.
bool Endpoint::send_next() {
  auto& [framer, requester, responder, expected, responder_is_next] = *engines_;
  const bool responder_goes = responder.has_pending_response() && !requester.in_message() &&
                              (responder_is_next || responder.in_message());
  if (!responder_goes && carries_requests_ && requester.send_next()) {
    responder_is_next = true;
    return is_running();
  }
  if (!is_running() || !responder.has_pending_response()) return false;
  responder_is_next = false;
  has_declined_ = !responder.send_next();
  return !has_declined_ && is_running();
}

void Endpoint::on_room() {
  engines_->requester.complete_sent();
  task_.schedule();
}

size_t Endpoint::on_bytes(ConstBytes arrived) { return take_front(arrived).value_or(0); }

std::optional<size_t> Endpoint::on_bytes_short(ConstBytes arrived) {
  const ShortScope scope(engines_->framer);
  return take_front(arrived);
}

std::optional<size_t> Endpoint::take_front(ConstBytes arrived) {
  if (arrived.size() < protocol::fpdu_length_bytes) return 0;
  const size_t size = protocol::fpdu_bytes_at(arrived.data());
  if (arrived.size() < size) return 0;
  nudge_timer_.stop();
  if (!take(arrived.first(size))) return std::nullopt;
  qp_.count(Counter::wire_packets_received);
  qp_.count(Counter::wire_octets_received, size);
  return size;
}

bool Endpoint::take(ConstBytes whole) {
  if (!protocol::has_good_crc(whole)) return terminate_stream(TerminateCause::bad_crc, {});
  protocol::Fpdu fpdu;
  if (TerminateCause flaw{}; !protocol::parse_fpdu(whole, fpdu, flaw))
    return terminate_stream(flaw, {});
  engines_->framer.record(trace::Kind::fpdu_received, fpdu.row(), whole);
  if (fpdu.opcode == Rdmap::terminate) {
    if (!engines_->framer.is_short) on_terminate(fpdu);
    return !engines_->framer.is_short;
  }
  uint32_t* expected = fpdu.row().is_tagged() ? nullptr : &engines_->expected.of(fpdu.row().queue);
  if (expected != nullptr && fpdu.msn != *expected)
    return terminate_stream(TerminateCause::bad_msn, whole);

  if (is_response(fpdu)) {
    if (engines_->framer.is_short && !engines_->requester.stays_in_shard()) return false;
    if (!engines_->requester.receive(fpdu))
      return terminate_stream(TerminateCause::stag_invalid, whole);
    if (is_running() && fpdu.is_last && qp_.sends().has_unsent()) run_later();
  } else {
    if (!engines_->responder.receive(fpdu)) return false;
    if (is_running() && engines_->responder.has_pending_response()) run_later();
  }
  if (expected != nullptr && fpdu.is_last) ++*expected;
  return true;
}

bool Endpoint::terminate_stream(TerminateCause cause, ConstBytes offender) {
  if (engines_->framer.is_short) return false;
  const bool is_damaged = cause == TerminateCause::bad_crc;
  qp_.nic().counters.add(is_damaged ? Counter::drops_bad_icrc : Counter::drops_malformed);
  if (offender.empty()) {
    trace::fpdu(trace::Kind::fpdu_received, qp_.number(),
                engines_->framer.pipe().flow().destination, {}, 0);
    trace::discarded(trace::Discard::bad_icrc);
  }
  engines_->framer.add(terminate_for(cause, offender));
  qp_.fail_connection(
      {Failure::stream_damaged, base::format("here, {}", protocol::words_for(cause))});
  return true;
}

void Endpoint::on_terminate(const protocol::Fpdu& terminate) {
  const Termination termination(terminate);
  qp_.count(Counter::wire_naks_received);
  engines_->requester.complete_sent();
  core::ConnectionError error{
      termination.failure,
      base::format("its Terminate ({:#06x}) says that {}", raw(termination.cause),
                   protocol::words_for(termination.cause))};
  const std::optional<protocol::Fpdu>& offender = termination.offender;
  if (offender && !is_response(*offender) && termination.failure != Failure::stream_damaged) {
    if (engines_->requester.is_oldest(*offender))
      return qp_.sends().fail_oldest(error.failure, error.detail);
    error.refused_request = protocol::request_in(*offender, termination.offender_payload_bytes);
  }
  qp_.fail_connection(error);
}

void Endpoint::on_end(int error, bool in_mid_frame) {
  engines_->requester.complete_sent();
  std::string detail = error == 0 ? "the peer closed its TCP connection"
                                  : "TCP says: " + std::generic_category().message(error);
  if (in_mid_frame) detail += ", in the middle of an FPDU";
  qp_.fail_connection({Failure::stream_ended, detail});
}

}  // namespace urnic::iwarp
