// The core's half of the short path, on which the usual request cuts through: a SEND, WRITE or READ
// with one SGE. It needs only the lock of its shard.
//
// Each step here accepts or declines, and never fails. It declines before it has changed any queue,
// and the general path, which alone holds the rules, then does the work or finds the error.
#pragma once

#include "adapter/core/operations.hpp"
#include "adapter/core/queue_pair.hpp"

namespace urnic::core {

inline constexpr uint32_t max_short_bytes = limits::copy_bytes;

// An unfenced work request with one SGE, whose length is the request's.
struct ShortRequest {
  uint64_t wr_id;
  Request request;
  uint64_t local_address;
  Key lkey;
  bool signalled;
  bool is_inline;
  uint8_t flags;  // IBV_SEND_SIGNALED and IBV_SEND_SOLICITED, where they hold.
};

[[gnu::always_inline]] inline bool SendQueue::admit_short(const ShortRequest& work,
                                                          std::byte*& local, uint32_t max_bytes) {
  const uint32_t length = work.request.length;
  assert(staged_ == 0);
  if (length - 1 >= max_bytes || size() + unpolled_ >= capacity_.max_send_wr) [[unlikely]]
    return false;
  if (work.is_inline) {
    local = pointer_at(work.local_address);
    return length <= capacity_.max_inline_data;
  }
  const uint32_t rights = row_of(work.request.operation).local_rights;
  if (!lkeys_.grants(work.lkey, rights, work.local_address, length)) [[unlikely]]
    return false;
  local = lkeys_.at(work.local_address);
  return true;
}

[[gnu::always_inline]] inline bool SendQueue::write_short(const ShortRequest& work,
                                                          uint32_t ahead) {
  auto* wqe =
      new (&ring_[tail_ + ahead]) SendWqe{.wr_id = work.wr_id,
                                          .work = work.request,
                                          .signalled = work.signalled,
                                          .inlined = work.is_inline,
                                          .is_short = true,
                                          .sge_count = static_cast<uint8_t>(!work.is_inline)};
  if (work.is_inline) {
    return guarded_copy(room_behind<std::byte>(*wqe), pointer_at(work.local_address),
                        work.request.length);
  }
  *room_behind<ibv_sge>(*wqe) = {work.local_address, work.request.length, raw(work.lkey)};
  return true;
}

[[gnu::always_inline]] inline bool SendQueue::stage_short(const ShortRequest& work) {
  const uint32_t longest = work.is_inline ? capacity_.max_inline_data : max_short_bytes;
  if (work.request.length - 1 >= longest || is_full() || !write_short(work, staged_)) [[unlikely]]
    return false;
  ++staged_;
  return true;
}

inline void SendQueue::commit_short() {
  tail_ += std::exchange(staged_, 0);
  qp_.status().sends_queued = size();
}

[[gnu::always_inline]] inline void SendQueue::append_sent(Operation operation) {
  assert(cursor_ == tail_ && staged_ == 0);
  cursor_ = started_ = ++tail_;
  if (awaits_response(operation)) fence_ = tail_;
  qp_.status().sends_queued = size();
}

[[gnu::always_inline]] inline void SendQueue::push_short_cqe(uint64_t wr_id,
                                                             const Request& request) {
  ++unpolled_;
  ++qp_.send_shard().completions;
  ibv_wc& wc = qp_.send_cq()->push_plain({&unpolled_, 1});
  wc.wr_id = wr_id;
  wc.opcode = row_of(request.operation).wc_opcode;
  wc.byte_len = request.length;
  wc.qp_num = raw(qp_.number());
}

[[gnu::always_inline]] inline bool SendQueue::can_complete_at_once(const ShortRequest& work) const {
  return head_ == tail_ && (!work.signalled || qp_.send_cq()->takes_plain(1));
}

[[gnu::always_inline]] inline void SendQueue::complete_at_once(const ShortRequest& work) {
  qp_.count_direct(1, work.request.length);
  if (work.signalled) push_short_cqe(work.wr_id, work.request);
}

[[gnu::always_inline]] inline bool SendQueue::locate_short(SendWqe& wqe, std::byte*& local) {
  if (!wqe.is_short || failed(wqe.failure) || qp_.short_opcodes() == 0) [[unlikely]]
    return false;
  local = room_behind<std::byte>(wqe);
  if (wqe.inlined) return true;
  const ibv_sge& sge = *room_behind<ibv_sge>(wqe);
  const uint32_t rights = row_of(wqe.request().operation).local_rights;
  if (!lkeys_.grants(Key{sge.lkey}, rights, sge.addr, sge.length)) [[unlikely]]
    return false;
  local = lkeys_.at(sge.addr);
  return true;
}

inline SendWqe* SendQueue::next_short(std::byte*& local) {
  if (cursor_ != started_ || cursor_ == tail_) [[unlikely]]
    return nullptr;
  SendWqe& wqe = ring_[cursor_];
  return locate_short(wqe, local) ? &wqe : nullptr;
}

inline void SendQueue::advance_short(const SendWqe& wqe) {
  assert(&wqe == &ring_[cursor_] && cursor_ == started_);
  cursor_ = ++started_;
  if (awaits_response(wqe.request().operation)) fence_ = started_;
}

inline bool SendQueue::store_short(ConstBytes response) {
  SendWqe* wqe = oldest();
  std::byte* local = nullptr;
  return wqe != nullptr && locate_short(*wqe, local) &&
         wqe->request().operation == Operation::read && wqe->request().length == response.size() &&
         dma::store_in_order(local, response.data(), response.size());
}

[[gnu::always_inline]] inline bool SendQueue::can_complete_short(uint32_t count) const {
  const CompletionQueue& cq = *qp_.send_cq();
  return qp_.short_opcodes() != 0 &&
         (cq.takes_plain(count) || (count <= size() && cq.takes_plain(count_signalled(count))));
}

[[gnu::always_inline]] inline void SendQueue::complete_short(uint32_t count) {
  assert(count <= cursor_ - head_);
  uint64_t bytes = 0;
  uint64_t head = head_;
  for (const uint64_t end = head + count; head != end; ++head) {
    const SendWqe& wqe = ring_[head];
    bytes += data_bytes_of(wqe.request());
    if (wqe.signalled) push_short_cqe(wqe.wr_id, wqe.request());
  }
  head_ = head;
  qp_.status().sends_queued = size();
  qp_.count_direct(count, bytes);
}

[[gnu::always_inline]] inline bool ReceiveQueue::post_short(uint64_t wr_id, const ibv_sge& sge) {
  assert(max_sges_ != 0);
  if (size() == depth_) [[unlikely]]
    return false;
  StoredWqe& wqe = ring_[tail_++];
  publish_size();
  wqe.wr_id = wr_id;
  wqe.sge_count = 1;
  *room_behind<ibv_sge>(wqe) = sge;
  return true;
}

[[gnu::always_inline]] inline const ReceiveQueue::StoredWqe* ReceiveQueue::peek_short() const {
  return size() > limit_ && ring_[head_].sge_count == 1 ? &ring_[head_] : nullptr;
}

[[gnu::always_inline]] inline void ReceiveQueue::pop_short() {
  ++head_;
  publish_size();
}

// The receive that a request would take, if its CQE needs nothing special.
[[gnu::always_inline]] inline const ReceiveQueue::StoredWqe* Responder::peek_short_receive(
    const Request& request) const {
  const bool is_send = request.operation == Operation::send;
  if (std::bit_cast<uint16_t>(std::array{in_message_, has_receive_}) != 0 ||
      !qp_.receive_cq()->takes_plain(1, request.solicited) ||
      (request.tag_kind == Tag::immediate &&
       !qp_.nic().profile.has(is_send ? Feature::send_immediate : Feature::immediate)))
      [[unlikely]] {
    return nullptr;
  }
  return qp_.receives()->peek_short();
}

[[gnu::always_inline]] inline bool Responder::locate_short(const ReceiveQueue::StoredWqe& receive,
                                                           uint32_t size, std::byte*& target) {
  const ibv_sge& sge = *room_behind<const ibv_sge>(receive);
  KeyCache& lkeys = qp_.receives()->lkeys();
  if (size > sge.length || !lkeys.grants(Key{sge.lkey}, IBV_ACCESS_LOCAL_WRITE, sge.addr, size))
      [[unlikely]]
    return false;
  target = lkeys.at(sge.addr);
  return true;
}

[[gnu::always_inline]] inline bool Responder::admit_short(const Request& request,
                                                          Operation operation) {
  return !in_message_ && qp_permits(qp_.remote_rights(), operation) &&
         rkeys_.grants(request.rkey, row_of(operation).remote_rights, request.address,
                       request.length);
}

// Returns the CQE, for what only some kinds of request have.
[[gnu::always_inline]] inline ibv_wc& Responder::complete_short(uint64_t wr_id,
                                                                const Request& request,
                                                                uint32_t size, Qpn source) {
  QueuePair& qp = qp_;
  qp.receives()->pop_short();
  ++qp.receive_shard().completions;
  ++qp.receive_shard().receives;
  ibv_wc& wc = qp.receive_cq()->push_plain();
  wc.wr_id = wr_id;
  wc.opcode = request.operation == Operation::send ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM;
  wc.byte_len = size;
  wc.qp_num = raw(qp.number());
  wc.src_qp = raw(source);
  if (request.tag_kind == Tag::immediate) {
    wc.imm_data = htonl(request.tag);
    wc.wc_flags = IBV_WC_WITH_IMM;
  }
  return wc;
}

[[gnu::always_inline]] inline bool Responder::deliver_short(const Request& request,
                                                            ConstBytes payload) {
  assert(request.operation <= Operation::write && request.tag_kind <= Tag::immediate);
  const ReceiveQueue::StoredWqe* receive = nullptr;
  if (consumes_receive(request)) {
    receive = peek_short_receive(request);
    if (receive == nullptr) [[unlikely]]
      return false;
  }
  const auto size = static_cast<uint32_t>(payload.size());
  const bool is_send = request.operation == Operation::send;
  std::byte* target = nullptr;
  if (is_send) {
    if (!locate_short(*receive, size, target)) [[unlikely]]
      return false;
  } else {
    if (size != request.length || !admit_short(request, Operation::write)) [[unlikely]]
      return false;
    target = rkeys_.at(request.address);
  }
  if (!dma::store_in_order(target, payload.data(), size)) [[unlikely]]
    return false;
  if (receive != nullptr) complete_short(receive->wr_id, request, size, qp_.peer());
  return true;
}

[[gnu::always_inline]] inline bool Responder::deliver_short(const Datagram& datagram) {
  const Request& request = datagram.request;
  const ReceiveQueue::StoredWqe* receive = peek_short_receive(request);
  const ConstBytes header = datagram.route_header;
  const auto size = static_cast<uint32_t>(header.size() + datagram.payload.size());
  std::byte* target = nullptr;
  if (receive == nullptr || datagram.qkey != qp_.attributes().qkey ||
      !locate_short(*receive, size, target) ||
      !guarded_copy(target, header.data(), header.size()) ||
      !dma::store_in_order(target + header.size(), datagram.payload.data(),
                           datagram.payload.size())) [[unlikely]] {
    return false;
  }
  ibv_wc& wc = complete_short(receive->wr_id, request, size, datagram.source);
  wc.wc_flags |= IBV_WC_GRH;
  wc.sl = datagram.service_level();
  wc.slid = qp_.nic().lid;
  return true;
}

[[gnu::always_inline]] inline bool Responder::read_short(const Request& request, std::byte* into) {
  return qp_.service() == Service::rc && admit_short(request, Operation::read) &&
         guarded_copy(into, rkeys_.at(request.address), request.length);
}

}  // namespace urnic::core
