#include "adapter/core/completion_queue.hpp"

#include <algorithm>
#include <utility>

#include "adapter/diagnostics/log.hpp"
#include "base/error.hpp"

namespace urnic::core {
namespace {

constexpr std::string_view lateness = "late bytes";

}  // namespace

CompletionQueue::CompletionQueue(base::Scheduler& scheduler, CompletionSink& owner,
                                 uint32_t capacity, bool timestamps)
    : scheduler_(scheduler),
      owner_(owner),
      ring_(capacity, 0),
      capacity_(capacity),
      timestamps_(timestamps),
      moderation_timer_(scheduler, [this] { notify(); }) {}

bool CompletionQueue::push(const ibv_wc& wc, bool solicited, const Attachments& attachments) {
  if (overrun_ || tail_ - head_ == capacity_) {
    if (!std::exchange(overrun_, true)) owner_.raise(IBV_EVENT_CQ_ERR);
    return false;
  }
  const uint32_t late_bytes = attachments.late_bytes != nullptr ? keep(*attachments.late_bytes) : 0;
  // Starting over keeps a deep but quiet queue within a few cache lines.
  if (empty()) head_ = tail_ = 0;
  ring_[tail_++] = {wc, timestamps_ ? scheduler_.now() : Time{}, attachments.held_slots,
                    attachments.slots, late_bytes};

  const Armed needed =
      solicited || wc.status != IBV_WC_SUCCESS ? Armed::for_solicited : Armed::for_any;
  if (armed_ < needed) return true;
  if (++unannounced_ >= moderation_count_ || moderation_period_ == 0ns) {
    notify();
  } else if (!moderation_timer_.running()) {
    moderation_timer_.start(moderation_period_);
  }
  return true;
}

Cqe& CompletionQueue::pop() {
  Cqe& cqe = ring_[head_++];
  if (cqe.held_slots != nullptr) *cqe.held_slots -= cqe.slots;
  if (cqe.late_bytes != 0) [[unlikely]]
    land_late_bytes(cqe);
  return cqe;
}

uint32_t CompletionQueue::keep(LateBytes& late_bytes) {
  if (++latest_late_bytes_ == 0) ++latest_late_bytes_;
  late_bytes_[latest_late_bytes_] = std::move(late_bytes);
  log::defer(lateness,
             "strict (receive-buffers): a message has come, but is not in its buffer\n"
             "  its bytes land only when its completion is polled");
  return latest_late_bytes_;
}

void CompletionQueue::land_late_bytes(Cqe& cqe) {
  const Failure failure = late_bytes_.extract(cqe.late_bytes).mapped().land();
  if (late_bytes_.empty()) log::cancel_deferred(lateness);
  if (!failed(failure)) return;
  cqe.wc.status = row_of(failure).receiver_status;
  cqe.wc.vendor_err = raw(failure);
}

void CompletionQueue::notify() {
  armed_ = Armed::no;
  unannounced_ = 0;
  moderation_timer_.stop();
  owner_.notify();
}

void CompletionQueue::arm(bool solicited_only) {
  armed_ = std::max(armed_, solicited_only ? Armed::for_solicited : Armed::for_any);
}

void CompletionQueue::moderate(uint32_t count, Duration period) {
  moderation_count_ = count;
  moderation_period_ = period;
}

void CompletionQueue::resize(uint32_t capacity) {
  if (tail_ - head_ > capacity) {
    base::refuse(EINVAL, "the CQ holds {} completions, more than the new size of {}", tail_ - head_,
                 capacity);
  }
  DescriptorRing<Cqe> resized(capacity, 0);
  for (uint64_t position = head_; position != tail_; ++position)
    resized[position] = ring_[position];
  ring_ = std::move(resized);
  capacity_ = capacity;
}

void CompletionQueue::purge(uint32_t qp_number) {
  uint64_t kept = head_;
  for (uint64_t position = head_; position != tail_; ++position) {
    if (ring_[position].wc.qp_num != qp_number) {
      ring_[kept++] = ring_[position];
    } else {
      late_bytes_.erase(ring_[position].late_bytes);
    }
  }
  tail_ = kept;
}

void CompletionQueue::forget(const uint32_t* held_slots) {
  for (uint64_t position = head_; position != tail_; ++position) {
    if (ring_[position].held_slots == held_slots) ring_[position].held_slots = nullptr;
  }
}

}  // namespace urnic::core
