#include "adapter/diagnostics/strict/placement.hpp"

#include "adapter/diagnostics/log.hpp"

namespace urnic::strict {
namespace {

constexpr std::string_view deferred_cause = "late bytes";

bool has_received_bytes(const ibv_wc& wc) {
  return wc.status == IBV_WC_SUCCESS && wc.opcode == IBV_WC_RECV && wc.byte_len != 0;
}

}  // namespace

Placement::Placement(core::Nic& nic) : nic_(nic) {
  if (!nic.profile.shuffles() && !nic.profile.checks(core::Check::receive_buffers)) return;
  nic.placement = this;
  nic.attach(*this);
}

void Placement::redirect(core::QueuePair& qp, Operation operation, uint32_t offset, uint32_t size,
                         core::Segments& target) {
  const bool is_send = operation == Operation::send;
  if (is_send ? !nic_.profile.checks(core::Check::receive_buffers) : !nic_.profile.shuffles())
    return;
  std::vector<std::byte>& staged = staged_[qp.number()];
  staged.resize(std::max(staged.size(), size_t{offset} + size));
  target = core::Segments({staged.data() + offset, size});
}

bool Placement::finish_write(core::QueuePair& qp, const core::Segments& target) {
  if (!nic_.profile.shuffles()) return true;
  return core::dma::scatter_shuffled(ConstBytes(staged_[qp.number()]).first(target.size()),
                                     target.pieces().front());
}

void Placement::on_receive_completed(core::QueuePair& qp, const core::RecvWqe& receive,
                                     const ibv_wc& wc, core::CompletionQueue& cq) {
  if (!nic_.profile.checks(core::Check::receive_buffers) || !has_received_bytes(wc)) return;
  DeferredReceive deferred{receive.queue->domain(),
                           {receive.sges().begin(), receive.sges().end()},
                           std::exchange(staged_[qp.number()], {})};
  deferred.bytes.resize(wc.byte_len);
  deferred_.emplace(std::pair(address_of(&cq), qp.number()), std::move(deferred));
  log::defer(deferred_cause,
             "strict (receive-buffers): a message has come, but is not in its buffer\n"
             "  its bytes land only when its completion is polled");
}

void Placement::on_polled(const core::CompletionQueue& cq, ibv_wc& wc) {
  const auto [oldest, end] = deferred_.equal_range({address_of(&cq), Qpn{wc.qp_num}});
  if (!has_received_bytes(wc) || oldest == end) return;
  const auto [domain, sges, bytes] = std::move(deferred_.extract(oldest).mapped());
  if (deferred_.empty()) log::cancel_deferred(deferred_cause);

  core::Segments target;
  const bool is_located = !failed(
      nic_.keys.translate_local(domain, IBV_ACCESS_LOCAL_WRITE, sges, 0, bytes.size(), target));
  if (is_located && core::dma::scatter(bytes, target)) return;
  const auto failure =
      is_located ? core::Failure::receive_memory_gone : core::Failure::receive_key_refused;
  wc.status = row_of(failure).receiver_status;
  wc.vendor_err = raw(failure);
}

// A reset, like the QP's end, removes its CQEs.
void Placement::on_state_change(core::QueuePair& qp) {
  if (qp.state() == IBV_QPS_RESET) on_destroy(qp);
}

void Placement::on_destroy(core::QueuePair& qp) {
  staged_.erase(qp.number());
  deferred_.erase({address_of(qp.receive_cq()), qp.number()});
}

void Placement::forget(const core::CompletionQueue& cq) {
  std::erase_if(deferred_, [&](const auto& each) { return each.first.first == address_of(&cq); });
}

}  // namespace urnic::strict
