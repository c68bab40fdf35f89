#include "adapter/abi/rdmacm/events.hpp"

#include "adapter/abi/rdmacm/id.hpp"

namespace urnic::rdmacm {
namespace {

using verbs::TakeResult;

TakeResult take_event(void* channel, void* out) {
  std::optional<std::unique_ptr<Event>> next;
  const int status = verbs::status_call("rdma_get_cm_event", [&] {
    rdma_cm_event*& result = verbs::required(static_cast<rdma_cm_event**>(out), "event");
    next = Channel::require(channel).events->pop();
    if (!next) return;
    // The program owns the event until it acknowledges it.
    Event& event = *next->release();
    ++event.owner->unacknowledged;
    result = &event.abi();
    event.subject->on_taken(event);
  });
  if (status != 0) return TakeResult::error;
  return next ? TakeResult::event : TakeResult::nothing;
}

// Returns whether the id is synchronous. If so, acknowledges the event that the id still holds.
[[gnu::noinline]] bool prepare_to_wait(rdma_cm_id* handle) {
  bool is_synchronous = false;
  verbs::status_call("rdma_get_cm_event", [&] {
    Id& id = Id::of(handle);
    is_synchronous = id.is_synchronous();
    if (is_synchronous) id.acknowledge_kept_event();
  });
  return is_synchronous;
}

}  // namespace

Event::Event(Id& subject, rdma_cm_event_type type, int status)
    : subject(&subject), owner(&subject) {
  abi().id = &subject.abi();
  abi().event = type;
  abi().status = status;
}

// Both kinds of parameters start with the private data.
void Event::set_private_data(ConstBytes data) {
  if (data.empty()) return;
  copy_bytes(private_data.data(), data);
  abi().param.conn.private_data = private_data.data();
  abi().param.conn.private_data_len = static_cast<uint8_t>(data.size());
}

void acknowledge(Event& event) {
  --event.owner->unacknowledged;
  delete &event;
}

int complete_if_synchronous(rdma_cm_id* id) {
  if (!prepare_to_wait(id)) return 0;
  if (get_cm_event(id->channel, &id->event) != 0) return -1;
  if (id->event->status == 0) return 0;
  errno = id->event->event == RDMA_CM_EVENT_REJECTED ? ECONNREFUSED : std::abs(id->event->status);
  return -1;
}

rdma_event_channel* create_event_channel() {
  return verbs::pointer_call("rdma_create_event_channel", [] {
    runtime::Adapter::check_descriptors();
    return &(new Channel)->abi();
  });
}

void destroy_event_channel(rdma_event_channel* channel) {
  verbs::status_call("rdma_destroy_event_channel", [&] { delete &Channel::require(channel); });
}

int get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  return verbs::await_event(channel != nullptr ? channel->fd : -1, take_event, channel, event);
}

int ack_cm_event(rdma_cm_event* event) {
  return verbs::minus_one_call("rdma_ack_cm_event", [&] { acknowledge(Event::require(event)); });
}

const char* event_str(rdma_cm_event_type type) {
  static constexpr std::array names{
      "RDMA_CM_EVENT_ADDR_RESOLVED",   "RDMA_CM_EVENT_ADDR_ERROR",
      "RDMA_CM_EVENT_ROUTE_RESOLVED",  "RDMA_CM_EVENT_ROUTE_ERROR",
      "RDMA_CM_EVENT_CONNECT_REQUEST", "RDMA_CM_EVENT_CONNECT_RESPONSE",
      "RDMA_CM_EVENT_CONNECT_ERROR",   "RDMA_CM_EVENT_UNREACHABLE",
      "RDMA_CM_EVENT_REJECTED",        "RDMA_CM_EVENT_ESTABLISHED",
      "RDMA_CM_EVENT_DISCONNECTED",    "RDMA_CM_EVENT_DEVICE_REMOVAL",
      "RDMA_CM_EVENT_MULTICAST_JOIN",  "RDMA_CM_EVENT_MULTICAST_ERROR",
      "RDMA_CM_EVENT_ADDR_CHANGE",     "RDMA_CM_EVENT_TIMEWAIT_EXIT"};
  static_assert(names.size() == RDMA_CM_EVENT_TIMEWAIT_EXIT + 1);
  return static_cast<size_t>(type) < names.size() ? names[type] : "UNKNOWN EVENT";
}

}  // namespace urnic::rdmacm
