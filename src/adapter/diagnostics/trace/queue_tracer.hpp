// Writes the core's events to the trace.
#pragma once

#include "adapter/core/queue_pair.hpp"
#include "adapter/diagnostics/trace/trace.hpp"

namespace urnic::trace {

class QueueTracer final : public core::QueueObserver {
  using Qp = core::QueuePair;

  static void state(Qp& qp, unsigned value) {
    if (qp.is_stand_in()) return;
    qp_state(qp.number(), value, qp.service(), qp.path(), qp.peer(), qp.mtu());
  }
  void on_state_change(Qp& qp) override { state(qp, qp.state()); }
  void on_destroy(Qp& qp) override { state(qp, qp_destroyed); }

  void on_send_posted(Qp& qp, uint64_t position, const core::SendWqe& wqe) override {
    PostedBody body{.wr_id = wqe.wr_id, .position = static_cast<uint32_t>(position)};
    if (wqe.signalled) body.flags |= PostedBody::signalled;
    if (wqe.inlined) body.flags |= PostedBody::inlined;
    if (wqe.fenced) body.flags |= PostedBody::fenced;
    if (std::holds_alternative<core::Bind>(wqe.work)) return posted(qp.number(), work_bind, body);
    const auto* request = std::get_if<Request>(&wqe.work);
    if (request == nullptr) return posted(qp.number(), work_invalidate, body);
    if (request->solicited) body.flags |= PostedBody::solicited;
    body.address = request->address;
    body.length = request->length;
    body.rkey = request->rkey;
    body.tag_kind = request->tag_kind;
    posted(qp.number(), raw(request->operation), body);
  }
  void on_send_started(Qp& qp, uint64_t position) override { fetched(qp.number(), position); }
  void on_rnr_wait(Qp& qp, Duration wait) override { timer(qp.number(), Timer::rnr_wait, wait); }
  void on_send_completed(Qp& qp, uint64_t position, const core::SendWqe&,
                         core::Failure failure) override {
    completed(qp.number(), position, raw(failure));
  }

  void on_receive_posted(Qp& qp, uint64_t wr_id) override { receive_posted(qp.number(), wr_id); }
  void on_access(Qp& qp, Operation operation, uint32_t bytes) override {
    accessed(qp.number(), operation, bytes);
  }
  void on_refused(Qp& qp, core::Failure failure) override {
    if (on()) detail::record(Kind::refused, raw(failure), qp.number(), {});
  }
  void on_receive_completed(Qp& qp, const core::RecvWqe&, const ibv_wc& wc,
                            core::CompletionQueue&) override {
    receive_completed(qp.number(), wc.wr_id, wc.vendor_err);
  }
};

}  // namespace urnic::trace
