// Listing, opening and closing the device, and its async events.
#include "adapter/abi/verbs/device.hpp"

#include "adapter/abi/verbs/queue_pair.hpp"
#include "base/product.hpp"

namespace urnic::verbs {
namespace {

void require_device(const ibv_device* device) {
  if (device != the_device()) base::refuse(ENODEV, "that is not a device from ibv_get_device_list");
}

// A bad setting is refused when the device is opened.
const core::TransportRules& chosen_rules() noexcept {
  try {
    return core::rules_of(base::Settings::from_environment().transport);
  } catch (const std::exception&) {
    return core::rules_of(Transport::roce);
  }
}

Object* subject_of(const ibv_async_event& event) {
  switch (event.event_type) {
    case IBV_EVENT_CQ_ERR: return Cq::find(event.element.cq);
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_SRQ_LIMIT_REACHED: return Srq::find(event.element.srq);
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_QP_LAST_WQE_REACHED: return Qp::find(event.element.qp);
    default: return nullptr;
  }
}

TakeResult take_async_event(void* context, void* event) {
  bool taken = false;
  const int status = status_call("ibv_get_async_event", [&] {
    taken = Context::of(static_cast<ibv_context*>(context))
                .take_event(required(static_cast<ibv_async_event*>(event), "event"));
  });
  if (status != 0) return TakeResult::error;
  return taken ? TakeResult::event : TakeResult::nothing;
}

}  // namespace

ibv_device* the_device() {
  // Vendors' libraries look at what follows a device to tell whether it is theirs.
  static struct {
    ibv_device device;
    std::array<void*, 16> zeroes;
  } padded = {{{},
               chosen_rules().node_type,
               chosen_rules().transport_type,
               "urnic0",
               "uverbs0",
               "/sys/class/infiniband_verbs/uverbs0",
               "/sys/class/infiniband/urnic0"},
              {}};
  return &padded.device;
}

ibv_context* open_device() {
  try {
    runtime::Adapter::check_descriptors();
    auto* context = new Context;
    context->handle()->device = the_device();
    return context->handle();
  } catch (const std::exception& error) {
    // Programs do not probe by opening a device, so this failure is reported at once.
    if (!base::Settings::is_quiet())
      base::warn(base::format("cannot open {}: {}", device_name, error.what()));
    throw;
  }
}

}  // namespace urnic::verbs

using namespace urnic;
using namespace urnic::verbs;

URNIC_EXPORT ibv_device** ibv_get_device_list(int* count) {
  ibv_device** list =
      pointer_call(__func__, [] { return new ibv_device* [2] { the_device(), nullptr }; });
  if (count != nullptr) *count = list != nullptr ? 1 : 0;
  return list;
}

URNIC_EXPORT void ibv_free_device_list(ibv_device** list) { delete[] list; }

URNIC_EXPORT const char* ibv_get_device_name(ibv_device* device) {
  return device != nullptr ? device->name : nullptr;
}

// The kernel does not know this device, and UCX would ask it about any index.
URNIC_EXPORT int ibv_get_device_index(ibv_device* /*device*/) { return -1; }

URNIC_EXPORT __be64 ibv_get_device_guid(ibv_device* device) {
  __be64 guid = 0;
  status_call(__func__, [&] {
    require_device(device);
    guid = htobe64(core::Host(base::Settings::from_environment()).guid());
  });
  return guid;
}

URNIC_EXPORT ibv_context* ibv_open_device(ibv_device* device) {
  return pointer_call(__func__, [&] {
    require_device(device);
    return open_device();
  });
}

URNIC_EXPORT int ibv_close_device(ibv_context* context) {
  // Outlives the lock, because the last reference waits for the adapter's thread.
  std::shared_ptr<runtime::Adapter> adapter;
  return minus_one_call(__func__, [&] {
    const Context& closing = Context::require(context);
    runtime::Adapter::check_descriptors();
    if (closing.adapter().is_abandoned()) return;
    adapter = closing.share_adapter();
    delete &closing;
  });
}

URNIC_EXPORT int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  return await_event(context != nullptr ? context->async_fd : -1, take_async_event, context, event);
}

URNIC_EXPORT void ibv_ack_async_event(ibv_async_event* event) {
  status_call(__func__, [&] {
    Object* subject = subject_of(required(event, "event"));
    if (subject != nullptr && subject->unacknowledged != 0) --subject->unacknowledged;
  });
}
