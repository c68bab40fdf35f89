#include "adapter/diagnostics/strict/placement.hpp"

#include "adapter/diagnostics/log.hpp"

namespace urnic::strict {
namespace {

constexpr std::string_view deferred_cause = "late bytes";

bool has_received_bytes(const ibv_wc& wc) {
  return wc.status == IBV_WC_SUCCESS && wc.opcode == IBV_WC_RECV && wc.byte_len != 0;
}

}  // namespace

Placement::Placement(core::Nic& nic, const explain::PostTable& posts) : nic_(nic), posts_(posts) {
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
                           std::exchange(staged_[qp.number()], {}),
                           wc.wr_id,
                           posts_.find(posts_.id(receive.queue, receive.position))};
  deferred.bytes.resize(wc.byte_len);
  const auto added =
      deferred_.emplace(std::pair(address_of(&cq), qp.number()), std::move(deferred));
  if (nic_.profile.checks(core::Check::races)) check_for_race(qp, added->second);
  if (deferred_.size() != 1) return;
  log::defer(deferred_cause,
             "strict (receive-buffers): a message has come, but is not in its buffer\n"
             "  its bytes land only when its completion is polled");
}

// Neither message has been polled, so the program cannot have seen the first.
void Placement::check_for_race(const core::QueuePair& qp, DeferredReceive& receive) {
  // Programs let the route headers of all datagrams land in one place.
  constexpr uint32_t route_header_bytes = 40;
  uint64_t skipped = receive.payload_offset = qp.service() == Service::ud ? route_header_bytes : 0;
  for (const ibv_sge& sge : receive.sges) {
    if (skipped >= sge.length) {
      skipped -= sge.length;
      continue;
    }
    const core::KeyEntry* region = nic_.keys.find_local(Key{sge.lkey});
    if (region == nullptr || region->grant.host == core::Segments::null_address) return;
    const uint64_t start = region->grant.translate(sge.addr + skipped);
    receive.payload = {start, start + std::min(sge.length - skipped,
                                               receive.bytes.size() - receive.payload_offset)};
    break;
  }
  if (receive.payload.empty()) return;
  const auto neighbour = latest_.upper_bound(receive.payload.begin);
  const DeferredReceive* earlier = neighbour != latest_.end() ? neighbour->second : nullptr;
  latest_[receive.payload.end] = &receive;
  const base::Range common =
      earlier != nullptr ? receive.payload.within(earlier->payload) : base::Range{};
  const auto common_bytes = [&](const DeferredReceive& of) {
    return &of.bytes[of.payload_offset + (common.begin - of.payload.begin)];
  };
  if (common.empty() ||
      std::memcmp(common_bytes(receive), common_bytes(*earlier), common.size()) == 0)
    return;

  explain::Explanation explanation(base::format(
      "the receive (wr_id {}) on QP {:#x} overwrites {} at {:#x} of an earlier one (wr_id {})",
      receive.wr_id, raw(qp.number()), explain::counted(common.size(), "byte"), common.begin,
      earlier->wr_id));
  explanation.attribute_to(core::Check::races);
  explanation.narrow_cause(receive.note.site);
  explanation.add("that message has not been polled; hardware loses it, and completes both");
  explanation.add("fix: give each posted receive a buffer of its own");
  explanation.add_site("posted", receive.note.site);
  explanation.add_site("the earlier one was posted", earlier->note.site);
  explanation.report(nic_, qp.number());
}

void Placement::on_polled(const core::CompletionQueue& cq, ibv_wc& wc,
                          const AccessChecks& accesses) {
  const auto [oldest, end] = deferred_.equal_range({address_of(&cq), Qpn{wc.qp_num}});
  if (!has_received_bytes(wc) || oldest == end) return;
  const auto taken = deferred_.extract(oldest);
  const DeferredReceive& receive = taken.mapped();
  const auto latest = latest_.find(receive.payload.end);
  if (latest != latest_.end() && latest->second == &receive) latest_.erase(latest);
  if (deferred_.empty()) log::cancel_deferred(deferred_cause);
  if (!accesses.check_receive(Qpn{wc.qp_num}, wc.wr_id, receive.sges, wc.byte_len, receive.note))
    return;

  core::Segments target;
  const bool is_located = !failed(nic_.keys.translate_local(receive.domain, IBV_ACCESS_LOCAL_WRITE,
                                                            receive.sges, 0, wc.byte_len, target));
  if (is_located && core::dma::scatter(receive.bytes, target)) return;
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
  if (deferred_.erase({address_of(qp.receive_cq()), qp.number()}) != 0) latest_.clear();
}

void Placement::forget(const core::CompletionQueue& cq) {
  latest_.clear();
  std::erase_if(deferred_, [&](const auto& each) { return each.first.first == address_of(&cq); });
}

}  // namespace urnic::strict
