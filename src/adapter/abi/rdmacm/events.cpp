#include "adapter/abi/rdmacm/events.hpp"

#include "adapter/abi/rdmacm/id.hpp"

namespace urnic::rdmacm {
namespace {

using verbs::Taken;

Taken take_event(void* channel, void* out) {
  std::optional<std::unique_ptr<Event>> next;
  const int status = verbs::status_call("rdma_get_cm_event", [&] {
    rdma_cm_event*& result = verbs::required(static_cast<rdma_cm_event**>(out), "event");
    next = Channel::require(channel).events->pop();
    if (!next) return;
    // The program owns it until it acknowledges it.
    Event& event = *next->release();
    ++event.debtor->unacknowledged;
    result = &event.abi();
    event.subject->on_taken(event);
  });
  if (status != 0) return Taken::error;
  return next ? Taken::event : Taken::nothing;
}

// Returns whether the id is synchronous, having made room for its next event.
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
    : subject(&subject), debtor(&subject) {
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
  --event.debtor->unacknowledged;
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
  return verbs::pointer_call("rdma_create_event_channel", [] { return &(new Channel)->abi(); });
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
#define URNIC_NAME(name) \
  case RDMA_CM_EVENT_##name: return "RDMA_CM_EVENT_" #name;
  switch (type) {
    URNIC_NAME(ADDR_RESOLVED)
    URNIC_NAME(ADDR_ERROR)
    URNIC_NAME(ROUTE_RESOLVED)
    URNIC_NAME(ROUTE_ERROR)
    URNIC_NAME(CONNECT_REQUEST)
    URNIC_NAME(CONNECT_RESPONSE)
    URNIC_NAME(CONNECT_ERROR)
    URNIC_NAME(UNREACHABLE)
    URNIC_NAME(REJECTED)
    URNIC_NAME(ESTABLISHED)
    URNIC_NAME(DISCONNECTED)
    URNIC_NAME(DEVICE_REMOVAL)
    URNIC_NAME(MULTICAST_JOIN)
    URNIC_NAME(MULTICAST_ERROR)
    URNIC_NAME(ADDR_CHANGE)
    URNIC_NAME(TIMEWAIT_EXIT)
    default: return "UNKNOWN EVENT";
  }
#undef URNIC_NAME
}

}  // namespace urnic::rdmacm
