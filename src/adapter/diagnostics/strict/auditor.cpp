// The checks on posting and completing. Those on memory are in memory_checks.cpp.
#include "adapter/diagnostics/strict/auditor.hpp"

#include "adapter/diagnostics/log.hpp"
#include "base/error.hpp"

namespace urnic::strict {
namespace {

using core::Check;
using explain::counted;
using explain::Explanation;

// Long enough for a program to do whatever it does right after posting.
constexpr Duration hold_time = 200us;
constexpr size_t max_unpolled = 1024;
constexpr uint64_t armings_per_empty_wake_up = 3;

}  // namespace

Auditor::Auditor(core::Nic& nic, explain::PostTable& posts)
    : nic_(nic), posts_(posts), hold_(nic.scheduler, [this] { release_held(); }) {
  nic.attach(*this);
}

void Auditor::report(Check check, Explanation explanation, trace::CallSite site, Qpn qp) {
  explanation.attribute_to(check);
  explanation.narrow_cause(site);
  if (!explanation.was_reported()) explanation.add("posted at {}", describe(site));
  explanation.report(nic_, qp);
}

void Auditor::on_refused_send(core::QueuePair& qp, const ibv_send_wr& request) {
  const ibv_qp_cap& exact = qp.attributes().cap;
  const std::string name = base::format("wr_id {} on QP {:#x}", request.wr_id, raw(qp.number()));
  if (checks(Check::send_slots) && qp.sends().is_full_for_ever()) {
    Explanation explanation(base::format("{} found the send queue full for ever", name));
    explanation.add(
        "all its {} hold unsignalled requests, and only polling a later completion frees those",
        counted(exact.max_send_wr, "slot"));
    explanation.add("fix: set IBV_SEND_SIGNALED at least once in every {}, and poll",
                    counted(exact.max_send_wr, "request"));
    return report(Check::send_slots, explanation, trace::current_call_site(), qp.number());
  }
  if (!checks(Check::sizes) || request.num_sge <= 0 || request.sg_list == nullptr) return;

  uint64_t length = 0;
  for (const ibv_sge& sge : std::span(request.sg_list, static_cast<size_t>(request.num_sge)))
    length += sge.length;
  const bool is_inline = (request.send_flags & IBV_SEND_INLINE) != 0;
  const uint64_t wanted = is_inline ? length : static_cast<uint64_t>(request.num_sge);
  const uint32_t asked = is_inline ? exact.max_inline_data : exact.max_send_sge;
  const ibv_qp_cap usual = core::rounded_up(exact, qp.type());
  if (wanted <= asked || wanted > (is_inline ? usual.max_inline_data : usual.max_send_sge)) return;
  Explanation explanation(base::format("{} has {}, but the QP was created with {} {}", name,
                                       counted(wanted, is_inline ? "inline byte" : "SGE"),
                                       is_inline ? "max_inline_data" : "max_send_sge", asked));
  explanation.add("fix: ask for what is needed; only some adapters round up");
  report(Check::sizes, explanation, trace::current_call_site(), qp.number());
}

void Auditor::on_address(const ibv_ah_attr& address) {
  if (!checks(Check::addresses) || (address.is_global != 0 && address.port_num == 1)) return;
  const std::string mistake =
      address.is_global == 0
          ? "an address has is_global 0, but RoCE has no LIDs"
          : base::format("an address has port_num {}, but the only port is 1", address.port_num);
  Explanation explanation(mistake);
  explanation.attribute_to(Check::addresses);
  explanation.narrow_cause(trace::current_call_site());
  explanation.add("fix: set {} in the ibv_ah_attr",
                  address.is_global == 0 ? "is_global, grh.dgid and grh.sgid_index" : "port_num");
  explanation.add("called at {}", describe(trace::current_call_site()));
  explanation.report(nic_);
  base::refuse(EINVAL, "{}", mistake);
}

void Auditor::on_receive(const core::ReceiveQueue& queue, const ibv_recv_wr& request) {
  const trace::CallSite site = trace::current_call_site();
  posts_.set(posts_.id(&queue, queue.next_position()), {site});
  if (!checks(Check::sizes) || request.num_sge != 1 || queue.max_sges() != 0) return;
  Explanation explanation(base::format(
      "the receive with wr_id {} has 1 SGE, but its queue was created for 0", request.wr_id));
  explanation.add("fix: ask for what is needed; only some adapters round up");
  report(Check::sizes, explanation, site);
}

void Auditor::on_staged(core::QueuePair& qp, core::SendWqe& wqe) {
  explain::PostNote note{trace::current_call_site()};
  const bool will_be_sent = std::holds_alternative<Request>(wqe.work) && qp.state() == IBV_QPS_RTS;
  if (will_be_sent && checks(Check::send_buffers)) note.checksum = checksum_of(qp, wqe, wqe.sges());
  posts_.set(posts_.id(qp, wqe), note);
  if (!will_be_sent) return;
  if (checks(Check::read_order)) check_read_order(qp, wqe, note.site);
  if (unpolled_.size() < max_unpolled)
    unpolled_.push_back({&qp, wqe, {wqe.sges().begin(), wqe.sges().end()}, note});
}

void Auditor::commit(core::QueuePair& qp) {
  core::SendQueue& sends = qp.sends();
  // Holding WQEs back must not fill the queue.
  const bool holds = (checks(Check::send_buffers) || checks(Check::read_order)) &&
                     sends.size() + 1 < qp.attributes().cap.max_send_wr / 2;
  if (holds && (held_.empty() || held_.back() != &qp)) held_.push_back(&qp);
  if (holds && !hold_.running()) hold_.start(hold_time);
  sends.commit(holds ? core::SendQueue::Doorbell::later : core::SendQueue::Doorbell::now);
}

void Auditor::release_held() {
  hold_.stop();
  for (core::QueuePair* qp : std::exchange(held_, {})) {
    if (qp->state() == IBV_QPS_RTS) qp->transport().ring_doorbell();
  }
}

void Auditor::on_poll() {
  for (const UnpolledWqe& each : std::exchange(unpolled_, {}))
    verify_unchanged(*each.qp, each.wqe, each.sges, each.note);
  release_held();
}

void Auditor::on_completions_taken() {
  std::erase_if(reads_, [](const Read& read) {
    return read.slot == nullptr || read.qp->sends().size() == 0;
  });
}

void Auditor::on_send_completed(core::QueuePair& qp, uint64_t /*position*/,
                                const core::SendWqe& wqe, core::Failure failure) {
  const explain::PostNote note = posts_.find(posts_.id(qp, wqe));
  posts_.erase(posts_.id(qp, wqe));
  if (failed(failure) || !std::holds_alternative<Request>(wqe.work)) return;
  verify_unchanged(qp, wqe, wqe.sges(), note);
  if (wqe.request().operation == Operation::read) apply_overtaking_writes(qp, wqe);
}

void Auditor::on_destroy(core::QueuePair& qp) {
  forget(qp);
  posts_.erase_all(&qp);
  if (!qp.shares_receives()) posts_.erase_all(qp.receives());
}

void Auditor::forget(const core::QueuePair& qp) {
  std::erase_if(unpolled_, [&](const UnpolledWqe& each) { return each.qp == &qp; });
  std::erase_if(reads_, [&](const Read& read) { return read.qp == &qp; });
  std::erase(held_, &qp);
}

void Auditor::poison(ibv_wc& wc) const {
  constexpr uint32_t junk = 0xa5a5a5a5;
  if (!checks(Check::completion_fields)) return;
  if (wc.status == IBV_WC_SUCCESS) {
    if ((wc.wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV)) == 0) wc.imm_data = junk;
    if (wc.opcode == IBV_WC_SEND || wc.opcode == IBV_WC_RDMA_WRITE) wc.byte_len = junk;
    return;
  }
  const ibv_wc defined = wc;
  std::memset(&wc, junk & 0xff, sizeof wc);
  // The opposite kind of opcode, for programs that tell receives from sends by it.
  wc.opcode = static_cast<ibv_wc_opcode>((defined.opcode & IBV_WC_RECV) != 0 ? 0x25 : 0xa5);
  wc.wr_id = defined.wr_id;
  wc.status = defined.status;
  wc.qp_num = defined.qp_num;
  wc.vendor_err = defined.vendor_err;
  log::defer(
      "poison",
      base::format("strict (completion-fields): the failed completion of wr_id {} on QP {:#x} was "
                   "poisoned\n  only its wr_id, status, qp_num and vendor_err are defined",
                   wc.wr_id, wc.qp_num));
}

bool Auditor::raises_spurious_event() {
  if (!checks(Check::wake_ups) || armings_++ % armings_per_empty_wake_up != 0) return false;
  log::defer("wake-up",
             "strict (wake-ups): a CQ gave an event with no completion behind it\n"
             "  after an event, a poll may find nothing");
  return true;
}

}  // namespace urnic::strict
