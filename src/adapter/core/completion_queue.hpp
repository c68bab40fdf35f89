// CQ storage: holds completions until they are polled, and decides when to notify.
#pragma once

#include <map>

#include "adapter/core/descriptor_ring.hpp"
#include "adapter/core/events.hpp"
#include "adapter/core/late_bytes.hpp"
#include "base/scheduler.hpp"

namespace urnic::core {

struct Cqe {
  ibv_wc wc;
  Time time;
  uint32_t* held_slots;
  uint32_t slots;
  uint32_t late_bytes;  // Their number in the CQ, or 0.
};

// What is settled only when a completion is polled.
struct Attachments {
  // A request keeps its slot in the send queue, counted here, until then.
  uint32_t* held_slots = nullptr;
  uint32_t slots = 0;
  LateBytes* late_bytes = nullptr;  // They are moved from.
};

class CompletionQueue {
 public:
  CompletionQueue(base::Scheduler& scheduler, CompletionSink& owner, uint32_t capacity,
                  bool timestamps);

  bool empty() const { return head_ == tail_; }
  uint32_t capacity() const { return capacity_; }
  bool overrun() const { return overrun_; }

  // Returns false, after raising IBV_EVENT_CQ_ERR once, if there is no room.
  bool push(const ibv_wc& wc, bool solicited, const Attachments& attachments);
  // The result lasts until the next push.
  Cqe& pop();

  void arm(bool solicited_only);
  // Holds a notification back until `count` completions have come, or `period` has passed.
  void moderate(uint32_t count, Duration period);
  void resize(uint32_t capacity);
  // The send queue that counts in `held_slots` is being emptied; its completions stay.
  void forget(const uint32_t* held_slots);
  // Removes a QP's completions, as hardware does when the QP is reset.
  void purge(uint32_t qp_number);

 private:
  enum class Armed : uint8_t { no, for_solicited, for_any };

  void notify();
  uint32_t keep(LateBytes& late_bytes);
  void land_late_bytes(Cqe& cqe);

  base::Scheduler& scheduler_;
  CompletionSink& owner_;
  DescriptorRing<Cqe> ring_;
  uint32_t capacity_;
  uint64_t head_ = 0;
  uint64_t tail_ = 0;
  bool timestamps_;
  bool overrun_ = false;
  Armed armed_ = Armed::no;
  uint32_t moderation_count_ = 0;
  Duration moderation_period_{};
  uint32_t unannounced_ = 0;
  base::Timer moderation_timer_;
  std::map<uint32_t, LateBytes> late_bytes_;
  uint32_t latest_late_bytes_ = 0;
};

}  // namespace urnic::core
