// Completion queues and their channels.
#pragma once

#include "adapter/abi/verbs/domains.hpp"
#include "adapter/core/completion_queue.hpp"

namespace urnic::verbs {

struct Cq;

struct Channel final : Object, Handle<Channel, ibv_comp_channel> {
  static constexpr std::string_view noun = "completion channel";

  explicit Channel(Context& context) : Object(context) {
    abi() = {context.handle(), events.descriptor(), 0};
  }

  EventQueue<Cq*> events;
};

// An ibv_cq is the start of an ibv_cq_ex.
struct CqAbi : ibv_cq_ex {
  // What ibv_start_poll or ibv_next_poll took. `mutex` guards it.
  core::Cqe current;
};

struct Cq final : Object, Handle<Cq, CqAbi>, core::CompletionSink {
  static constexpr std::string_view noun = "CQ";

  Cq(Context& context, const ibv_cq_init_attr_ex& wanted);
  ~Cq() override;

  ibv_cq* handle() const { return ibv_cq_ex_to_cq(&abi()); }
  void raise(ibv_event_type event) override { context().raise(*this, {{.cq = handle()}, event}); }
  void notify() override;

  Quota quota;
  Use<Channel> channel;
  Use<Pd> parent_domain;
  core::CompletionQueue queue;
  base::Timer old_entries_timer;  // Under --strict: armed with entries in it, and not polled since.
};

int poll_cq(ibv_cq* cq, int room, ibv_wc* completions);
void add_extended_polling(ibv_cq_ex& cq);

}  // namespace urnic::verbs
