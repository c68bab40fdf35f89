// Shared receive queues, plain, XRC and tag-matching.
#pragma once

#include "adapter/abi/verbs/completion_queue.hpp"
#include "adapter/core/receive_queue.hpp"

namespace urnic::verbs {

struct SrqAbi : ibv_srq {
  // For the short path.
  ShardEntry entry;
  core::ReceiveQueue* queue;
};

struct Srq final : Object, Handle<Srq, SrqAbi>, core::EventSink {
  static constexpr std::string_view noun = "SRQ";

  Srq(Context& context, const ibv_srq_init_attr_ex& wanted, ibv_srq_type type);
  ~Srq() override;

  void raise(ibv_event_type event) override { context().raise(*this, {{.srq = &abi()}, event}); }

  Quota quota;
  Use<Pd> pd;
  core::ReceiveQueue queue;
  Use<Cq> cq;  // A plain SRQ has none.
  // XRC only.
  Use<Xrcd> xrcd;
  uint32_t number = 0;
  std::optional<core::TagList> tags;
};

int post_srq_ops(ibv_srq* handle, ibv_ops_wr* first, ibv_ops_wr** bad);

inline ibv_srq_init_attr_ex extend(const ibv_srq_init_attr& plain, ibv_pd* pd) {
  return {plain.srq_context, plain.attr, IBV_SRQ_INIT_ATTR_PD, IBV_SRQT_BASIC, pd};
}

}  // namespace urnic::verbs
