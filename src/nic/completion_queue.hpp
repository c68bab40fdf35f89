// CQ storage: holds completions until they are polled, and decides when to notify.
#pragma once

#include "base/agenda.hpp"
#include "nic/descriptor_ring.hpp"
#include "nic/events.hpp"

namespace urnic::nic {

struct Completion {
  ibv_wc wc;
  Time time;
  // A signalled request keeps its slot in the send queue, counted here, until it is polled.
  uint32_t* held_slots;
};

class CompletionQueue {
 public:
  CompletionQueue(base::Agenda& agenda, CompletionSink& owner, uint32_t capacity, bool timestamps);

  bool empty() const { return head_ == tail_; }
  bool overrun() const { return overrun_; }

  // Returns false, after raising IBV_EVENT_CQ_ERR once, if there is no room.
  bool push(const ibv_wc& wc, bool solicited, uint32_t* held_slots = nullptr);
  // The result lasts until the next push.
  const Completion& pop();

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

  base::Agenda& agenda_;
  CompletionSink& owner_;
  DescriptorRing<Completion> ring_;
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
};

}  // namespace urnic::nic
