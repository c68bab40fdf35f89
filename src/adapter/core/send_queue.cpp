#include "adapter/core/send_queue.hpp"

#include <algorithm>

#include "adapter/core/guarded_memory.hpp"
#include "adapter/core/operations.hpp"
#include "adapter/core/short_path.hpp"
#include "base/error.hpp"

namespace urnic::core {
namespace {

ibv_wc_opcode completion_opcode(const SendWqe& wqe) {
  if (std::holds_alternative<Bind>(wqe.work)) return IBV_WC_BIND_MW;
  if (std::holds_alternative<Invalidate>(wqe.work)) return IBV_WC_LOCAL_INV;
  return row_of(wqe.request().operation).wc_opcode;
}

void copy_inline_data(std::span<const ibv_sge> pieces, std::byte* into) {
  for (const ibv_sge& piece : pieces) {
    if (!guarded_copy(into, pointer_at(piece.addr), piece.length)) {
      base::refuse(EFAULT, "the {} inline bytes at {:#x} are not readable", piece.length,
                   piece.addr);
    }
    into += piece.length;
  }
}

// The word of an ATOMIC WRITE is always inline.
size_t data_bytes_for(const ibv_qp_cap& capacity) {
  return std::max({capacity.max_send_sge * sizeof(ibv_sge),
                   round_up(capacity.max_inline_data, sizeof(uint64_t)), sizeof(uint64_t)});
}

}  // namespace

SendQueue::SendQueue(QueuePair& qp, const ibv_qp_cap& capacity)
    : qp_(qp),
      capacity_(capacity),
      data_bytes_(data_bytes_for(capacity)),
      ring_(capacity.max_send_wr,
            data_bytes_ + (qp.service() == Service::ud ? sizeof(UdDestination) : 0)),
      lkeys_(qp.nic().keys, qp.domain()) {}

uint32_t SendQueue::count_signalled(uint32_t oldest) const {
  uint32_t count = 0;
  for (uint64_t position = head_; position != head_ + oldest; ++position)
    count += ring_[position].signalled ? 1 : 0;
  return count;
}

uint32_t SendQueue::count_unsignalled() const {
  uint32_t count = unreported_;
  for (uint64_t position = head_; position != tail_ + staged_; ++position) {
    if (!ring_[position].signalled) ++count;
  }
  return count;
}

bool SendQueue::is_full_for_ever() const {
  return capacity_.max_send_wr != 0 && count_unsignalled() == capacity_.max_send_wr;
}

void SendQueue::refuse_for_fullness() const {
  base::refuse(
      ENOMEM,
      "the send queue of QP {:#x} is full (max_send_wr {})\n"
      "  unfinished requests: {}; finished but not polled: {}; unsignalled among them: {}\n"
      "  fix: signal some requests, and poll the send CQ before posting more",
      raw(qp_.number()), capacity_.max_send_wr, size() + staged_, unpolled_, count_unsignalled());
}

SendWqe& SendQueue::stage(uint64_t wr_id) {
  if (is_full()) refuse_for_fullness();
  auto* wqe = new (&ring_[tail_ + staged_]) SendWqe;
  wqe->wr_id = wr_id;
  return *wqe;
}

void SendQueue::attach(SendWqe& wqe, std::span<const ibv_sge> sges, bool copy_inline) {
  auto& request = std::get<Request>(wqe.work);
  uint64_t length = 0;
  for (const ibv_sge& sge : sges) length += sge.length;
  request.length = static_cast<uint32_t>(std::min<uint64_t>(length, UINT32_MAX));

  if (copy_inline) {
    const bool is_word = request.operation == Operation::atomic_write && length <= sizeof(uint64_t);
    if (length > capacity_.max_inline_data && !is_word) {
      base::refuse(EINVAL, "{} bytes are to go inline, but the QP's max_inline_data is {}", length,
                   capacity_.max_inline_data);
    }
    wqe.inlined = true;
    copy_inline_data(sges, room_behind<std::byte>(wqe));
    return;
  }
  if (sges.size() > capacity_.max_send_sge) {
    base::refuse(EINVAL, "the request has {} SGEs, but the QP's max_send_sge is {}", sges.size(),
                 capacity_.max_send_sge);
  }
  if (request.operation == Operation::read) {
    base::require_at_most("the number of a READ's SGEs", sges.size(), qp_.nic().profile.max_sge_rd);
  }
  for (const ibv_sge& sge : sges) room_behind<ibv_sge>(wqe)[wqe.sge_count++] = sge;
}

void SendQueue::notify_posted() const {
  for (uint64_t position = tail_; position != tail_ + staged_; ++position)
    qp_.nic().notify(&QueueObserver::on_send_posted, qp_, position, ring_[position]);
}

void SendQueue::commit(Doorbell doorbell) {
  if (staged_ == 0) return;
  if (qp_.nic().observers != nullptr) [[unlikely]]
    notify_posted();
  tail_ += std::exchange(staged_, 0);
  qp_.status().sends_queued = size();
  if (qp_.state() == IBV_QPS_ERR || qp_.state() == IBV_QPS_SQE) {
    flush();
  } else if (doorbell == Doorbell::now) {
    qp_.transport().ring_doorbell();
  }
}

bool SendQueue::is_held_back() const {
  const SendWqe& wqe = ring_[cursor_];
  return cursor_ == started_ && (qp_.state() != IBV_QPS_RTS || (wqe.fenced && head_ < fence_));
}

bool SendQueue::start_request() {
  SendWqe& wqe = ring_[cursor_];
  if (std::byte* local = nullptr; !locate_short(wqe, local)) {
    if (is_held_back() || !std::holds_alternative<Request>(wqe.work) ||
        failed(check_lengths_and_keys(wqe))) {
      return false;
    }
    qp_.nic().notify(&QueueObserver::on_send_started, qp_, started_);
  }
  ++started_;
  if (awaits_response(wqe.request().operation)) fence_ = started_;
  return true;
}

// Returns the request that follows the local work, if it may go now.
SendWqe* SendQueue::run_local_work() {
  do {
    SendWqe& wqe = ring_[cursor_];
    if (!failed(wqe.failure)) wqe.failure = run_local_work(wqe);
    if (failed(wqe.failure)) {
      fail_oldest(wqe.failure);
      return nullptr;
    }
    retire_oldest(Failure::none);
    if (SendWqe* request = next_request()) return request;
  } while (has_local_work());
  return nullptr;
}

Failure SendQueue::check_lengths_and_keys(SendWqe& wqe) {
  const Request& request = wqe.request();
  if (!failed(wqe.failure) && awaits_response(request.operation) && !qp_.may_send_read_or_atomic(0))
    wqe.failure = Failure::read_depth_zero;
  if (failed(wqe.failure) || request.operation == Operation::flush) return wqe.failure;
  if (row_of(request.operation).is_one_word ? request.length != sizeof(uint64_t)
                                            : request.length > qp_.max_message_bytes()) {
    wqe.failure = Failure::bad_length;
  } else if (Segments whole; !wqe.inlined) {
    if (locate(wqe, 0, request.length, whole)) check_read_target(wqe);
  }
  return wqe.failure;
}

void SendQueue::check_read_target(SendWqe& wqe) const {
  if (wqe.request().operation != Operation::read) return;
  const uint32_t rights = qp_.nic().profile.rules().read_target_rights;
  Segments whole;
  if (rights != 0 && failed(qp_.nic().keys.translate_local(qp_.domain(), rights, wqe.sges(), 0,
                                                           wqe.request().length, whole))) {
    wqe.failure = Failure::read_target_lacks_right;
  }
}

Failure SendQueue::run_local_work(const SendWqe& wqe) {
  KeyTable& keys = qp_.nic().keys;
  if (const auto* bind = std::get_if<Bind>(&wqe.work))
    return keys.bind(qp_.access_context(), *bind);
  return keys.invalidate(qp_.domain(), std::get<Invalidate>(wqe.work).key)
             ? Failure::none
             : Failure::bad_local_invalidate;
}

bool SendQueue::locate(SendWqe& wqe, uint32_t offset, uint32_t size, Segments& out) {
  if (wqe.inlined) {
    out.add(address_of(room_behind<std::byte>(wqe)) + offset, size);
    return true;
  }
  wqe.failure = qp_.nic().keys.translate_local(
      qp_.domain(), row_of(wqe.request().operation).local_rights, wqe.sges(), offset, size, out);
  return !failed(wqe.failure);
}

const std::byte* SendQueue::place_of(SendWqe& wqe) {
  std::byte* local = nullptr;
  return locate_short(wqe, local) ? local : nullptr;
}

bool SendQueue::fetch(SendWqe& wqe, uint32_t offset, Bytes into) {
  const std::byte* local = place_of(wqe);
  if (local != nullptr && guarded_copy(into.data(), local + offset, into.size())) return true;
  Segments source;
  if (!locate(wqe, offset, static_cast<uint32_t>(into.size()), source)) return false;
  if (!dma::gather(source, into)) wqe.failure = Failure::local_memory_gone;
  return !failed(wqe.failure);
}

Failure SendQueue::try_store_response(uint32_t offset, ConstBytes response) {
  assert(oldest() != nullptr);
  SendWqe& wqe = ring_[head_];
  Segments target;
  if (std::byte* local = nullptr; locate_short(wqe, local)) {
    target.add(address_of(local) + offset, response.size());
  } else if (!locate(wqe, offset, static_cast<uint32_t>(response.size()), target)) {
    return std::exchange(wqe.failure, Failure::none);
  }
  return dma::scatter(response, target) ? Failure::none : Failure::local_memory_gone;
}

bool SendQueue::store_response(uint32_t offset, ConstBytes response) {
  const Failure failure = try_store_response(offset, response);
  if (failed(failure)) fail_oldest(failure);
  return !failed(failure);
}

void SendQueue::retire_oldest(Failure failure) {
  assert(head_ <= cursor_ && cursor_ <= started_ && started_ <= tail_ && head_ != tail_);
  const SendWqe& wqe = ring_[head_++];
  cursor_ = std::max(cursor_, head_);
  started_ = std::max(started_, head_);
  qp_.status().sends_queued = size();
  qp_.nic().notify(&QueueObserver::on_send_completed, qp_, head_ - 1, wqe, failure);
  if (!wqe.signalled && !failed(failure)) {
    if (!qp_.nic().profile.checks(Check::send_slots)) return;
    ++unreported_;
    ++unpolled_;
    return;
  }

  ibv_wc wc{};
  wc.wr_id = wqe.wr_id;
  wc.opcode = completion_opcode(wqe);
  if (const auto* request = std::get_if<Request>(&wqe.work)) wc.byte_len = request->length;
  if (failed(failure)) wc.status = wqe.status_for(failure);
  wc.vendor_err = raw(failure);
  ++unpolled_;
  qp_.complete(*qp_.send_cq(), wc, false, {&unpolled_, 1 + std::exchange(unreported_, 0)});
}

void SendQueue::complete_oldest(Route route, uint32_t count) {
  assert(count != 0 && count <= started_ - head_);
  cursor_ = std::max(cursor_, head_ + count);
  uint64_t bytes = 0;
  // Without a CQE or an observer, a request needs nothing but to be passed over.
  const bool is_observed = qp_.nic().observers != nullptr;
  for (const uint64_t end = head_ + count; head_ != end;) {
    const SendWqe& wqe = ring_[head_];
    bytes += data_bytes_of(wqe.request());
    if (wqe.signalled || is_observed) {
      retire_oldest(Failure::none);
    } else {
      ++head_;
    }
  }
  qp_.status().sends_queued = size();
  if (route == Route::direct) {
    qp_.count_direct(count, bytes);
  } else {
    qp_.count(Counter::wire_requests, count);
    qp_.count(Counter::wire_bytes, bytes);
  }
  if (qp_.state() == IBV_QPS_SQD) qp_.check_drained();
}

void SendQueue::fail_oldest(Failure failure, std::string_view detail) {
  retire_oldest(qp_.nic().error_observer->on_failure(qp_, ring_[head_], failure, detail));
  qp_.enter_send_error();
}

void SendQueue::flush() {
  while (head_ != tail_) retire_oldest(Failure::flushed);
}

void SendQueue::clear() {
  head_ = cursor_ = started_ = tail_;
  unreported_ = 0;
  if (std::exchange(unpolled_, 0) != 0) qp_.send_cq()->forget(&unpolled_);
}

}  // namespace urnic::core
