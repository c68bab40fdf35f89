// Completion queues and their channels.
#pragma once

#include "adapter/abi/verbs/domains.hpp"
#include "adapter/abi/verbs/shard_entry.hpp"
#include "adapter/transport/direct/engine/event_offerer.hpp"

namespace urnic::verbs {

struct Cq;

struct Channel final : Object, Handle<Channel, ibv_comp_channel> {
  static constexpr std::string_view noun = "completion channel";

  explicit Channel(Context& context) : Object(context) {
    abi() = {context.handle(), events.descriptor(), 0};
  }

  // After a count has been read from the descriptor. Returns null if no event stands for it.
  Cq* take_event();

  EventQueue<Cq*> events;
  const uint32_t number = adapter().event_offers().next_channel_number();
  std::list<Cq*> offering;      // Its CQs that have an event offer.
  bool count_was_read = false;  // While take_event() looks for the event of a count.
};

// An ibv_cq is the start of an ibv_cq_ex.
struct CqAbi : ibv_cq_ex {
  // What ibv_start_poll or ibv_next_poll took. `mutex` guards it.
  core::Cqe current;

  // For the short path.
  ShardEntry entry;
  core::CompletionQueue* queue;
  runtime::ShardPoller* poller;
};

struct Cq final : Object, Handle<Cq, CqAbi>, core::CompletionSink, runtime::Inspected {
  static constexpr std::string_view noun = "CQ";

  Cq(Context& context, const ibv_cq_init_attr_ex& wanted);
  ~Cq() override;

  ibv_cq* handle() const { return ibv_cq_ex_to_cq(&abi()); }
  void raise(ibv_event_type event) override { context().raise(*this, {{.cq = handle()}, event}); }
  void notify() override;
  void open_shard_entry();
  void arm(bool solicited_only);
  // Under --strict with a seed, a poll may miss a completion for a moment.
  bool hides_completion();

  Quota quota;
  Use<Channel> channel;
  Use<Pd> parent_domain;
  core::CompletionQueue queue;
  base::Timer old_entries_timer;  // Under --strict: armed with entries in it, and not polled since.
  std::optional<direct::EventOfferer> offerer;
  std::list<Cq*>::iterator place_among_offering;

  strict::CqNotes notes;

 private:
  void make_event_offer();
  void raise_event();
  void describe(snapshot::Snapshot& snapshot) const override;
  void set_watched(bool is_watched) override;

  bool was_ever_armed_ = false;
  // Under --strict with a seed, some events come late.
  uint32_t late_events_ = 0;
  base::Timer late_event_timer_{adapter().nic().scheduler, [this] {
                                  for (; late_events_ != 0; --late_events_) raise_event();
                                }};
};

int poll_cq(ibv_cq* cq, int room, ibv_wc* completions);
void add_extended_polling(ibv_cq_ex& cq);

}  // namespace urnic::verbs
