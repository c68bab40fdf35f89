// The core's half of the short path, on which the usual request cuts through: a SEND, WRITE or READ
// of a few bytes, with one SGE.
//
// Each step here accepts or declines, and never fails. It declines before it has changed any queue,
// and the general path, which alone holds the rules, then does the work or finds the error.
#pragma once

#include "adapter/core/operations.hpp"
#include "adapter/core/queue_pair.hpp"

namespace urnic::core {

// Beyond this, the copy costs more than the general path does.
inline constexpr uint32_t max_short_bytes = 4096;

[[gnu::always_inline]] inline bool SendQueue::stage_short(uint64_t wr_id, const Request& request,
                                                          const ibv_sge& sge, bool signalled,
                                                          bool copy_inline) {
  assert(request.length == sge.length);
  if (request.length == 0 || request.length > max_short_bytes || is_full()) [[unlikely]]
    return false;
  auto* wqe =
      new (&ring_[tail_ + staged_]) SendWqe{.wr_id = wr_id,
                                            .work = request,
                                            .signalled = signalled,
                                            .inlined = copy_inline,
                                            .is_short = true,
                                            .sge_count = static_cast<uint8_t>(!copy_inline)};
  if (!copy_inline) {
    *room_behind<ibv_sge>(*wqe) = sge;
  } else if (request.length > capacity_.max_inline_data ||
             !guarded_copy(room_behind<std::byte>(*wqe), pointer_at(sge.addr), request.length))
      [[unlikely]] {
    return false;
  }
  ++staged_;
  return true;
}

[[gnu::always_inline]] inline SendWqe* SendQueue::next_short(std::byte*& local) const {
  if (cursor_ != started_ || cursor_ == tail_ || qp_.short_opcodes() == 0) [[unlikely]]
    return nullptr;
  SendWqe& wqe = ring_[cursor_];
  if (!wqe.is_short || failed(wqe.failure)) [[unlikely]]
    return nullptr;
  const Request& request = wqe.request();
  local = wqe.inlined ? room_behind<std::byte>(wqe)
                      : qp_.nic().keys.locate(qp_.domain(), row_of(request.operation).local_rights,
                                              *room_behind<ibv_sge>(wqe), request.length);
  return local != nullptr ? &wqe : nullptr;
}

inline void SendQueue::advance_short(const SendWqe& wqe) {
  assert(&wqe == &ring_[cursor_] && cursor_ == started_);
  cursor_ = ++started_;
  if (awaits_response(wqe.request().operation)) fence_ = started_;
}

[[gnu::always_inline]] inline bool ReceiveQueue::post_short(uint64_t wr_id, const ibv_sge& sge) {
  if (size() == depth_ || max_sges_ == 0) [[unlikely]]
    return false;
  StoredWqe& wqe = ring_[tail_++];
  wqe = {wr_id, 1};
  *room_behind<ibv_sge>(wqe) = sge;
  publish_size();
  return true;
}

inline const ReceiveQueue::StoredWqe* ReceiveQueue::peek_short() const {
  return size() > limit_ && ring_[head_].sge_count == 1 ? &ring_[head_] : nullptr;
}

inline void ReceiveQueue::pop_short() {
  ++head_;
  publish_size();
}

[[gnu::always_inline]] inline bool Responder::deliver_short(const Request& request,
                                                            ConstBytes payload) {
  assert(request.operation <= Operation::write && request.tag_kind <= Tag::immediate);
  Nic& nic = qp_.nic();
  const bool is_send = request.operation == Operation::send;
  const bool has_immediate = request.tag_kind == Tag::immediate;
  if (in_message_ || has_receive_ ||
      (has_immediate && !nic.profile.has(is_send ? Feature::send_immediate : Feature::immediate)))
      [[unlikely]]
    return false;
  ReceiveQueue& receives = *qp_.receives();
  const ReceiveQueue::StoredWqe* receive = nullptr;
  if (is_send || has_immediate) {
    receive = receives.peek_short();
    if (receive == nullptr) [[unlikely]]
      return false;
  }

  const auto size = static_cast<uint32_t>(payload.size());
  std::byte* target = nullptr;
  if (is_send) {
    const ibv_sge& sge = *room_behind<const ibv_sge>(*receive);
    if (size <= sge.length)
      target = nic.keys.locate(receives.domain(), IBV_ACCESS_LOCAL_WRITE, sge, size);
  } else if (size == request.length &&
             qp_permits(qp_.attributes().qp_access_flags, Operation::write)) {
    target = nic.keys.locate(qp_.domain(), IBV_ACCESS_REMOTE_WRITE, request);
  }
  if (target == nullptr || !dma::store_in_order(target, payload.data(), size)) [[unlikely]]
    return false;
  if (receive == nullptr) return true;

  ibv_wc wc{.wr_id = receive->wr_id,
            .opcode = is_send ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM,
            .byte_len = size,
            .imm_data = has_immediate ? htonl(request.tag) : 0,
            .src_qp = raw(qp_.peer()),
            .wc_flags = has_immediate ? unsigned{IBV_WC_WITH_IMM} : 0};
  receives.pop_short();
  ++nic.receives;
  qp_.complete(*qp_.receive_cq(), wc, request.solicited);
  return true;
}

}  // namespace urnic::core
