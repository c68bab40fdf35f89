// The connection manager's events, and the channels that they wait in.
#pragma once

#include <memory>

#include "adapter/abi/rdmacm/calls.hpp"
#include "adapter/abi/verbs/event_queue.hpp"
#include "adapter/abi/verbs/handle.hpp"

namespace urnic::rdmacm {

class Id;

struct Event final : verbs::Handle<Event, rdma_cm_event> {
  static constexpr std::string_view noun = "event";

  Event(Id& subject, rdma_cm_event_type type, int status = 0);

  void set_private_data(ConstBytes data);

  Id* subject;
  // The id that cannot be destroyed until this is acknowledged: for a request, its listener.
  Id* owner;
  std::array<std::byte, 256> private_data{};
};

using Events = verbs::EventQueue<std::unique_ptr<Event>>;

struct Channel final : verbs::Handle<Channel, rdma_event_channel> {
  static constexpr std::string_view noun = "event channel";

  Channel() { abi().fd = events->descriptor(); }

  // Ids share it, so they survive a channel that is destroyed too early.
  std::shared_ptr<Events> events = std::make_shared<Events>();
};

// Needs the lock.
void acknowledge(Event& event);

// For a synchronous id, waits for the outcome of the call just made and keeps it in `id->event`.
// Returns 0 or -1. Like get_cm_event(), this may be cancelled.
int complete_if_synchronous(rdma_cm_id* id);

}  // namespace urnic::rdmacm
