// Listing, opening and closing the devices, and their async events.
#include "adapter/abi/verbs/device.hpp"

#include "adapter/abi/verbs/queue_pair.hpp"
#include "base/product.hpp"
#include "fabric/client.hpp"

namespace urnic::verbs {
namespace {

// Vendors' libraries look at what follows a device to tell whether it is theirs.
struct PaddedDevice {
  ibv_device device;
  std::array<void*, 16> zeroes;
};

std::array<PaddedDevice, base::max_devices> padded_devices;

uint8_t device_index(const ibv_device* device) {
  for (size_t index = 0; index < padded_devices.size(); ++index) {
    if (device == &padded_devices[index].device) return static_cast<uint8_t>(index);
  }
  base::refuse(ENODEV, "that is not a device from ibv_get_device_list");
}

// A bad setting is refused when a device is opened.
base::Settings settings_or_defaults() {
  try {
    return base::Settings::from_environment();
  } catch (const base::Error&) {
    return {};
  }
}

// Programs read a device without a lock, so it is filled in only once.
ibv_device* device_at(uint8_t index) {
  ibv_device& device = padded_devices[index].device;
  if (device.name[0] != '\0') return &device;
  const base::DeviceList devices = settings_or_defaults().devices;
  const core::TransportRules& rules = core::rules_of(devices.transport(index));
  device.node_type = rules.node_type;
  device.transport_type = rules.transport_type;
  const auto fill = [](std::span<char> field, std::string_view text) {
    text.copy(field.data(), field.size() - 1);
  };
  fill(device.dev_name, base::format("uverbs{}", index));
  fill(device.dev_path, base::format("/sys/class/infiniband_verbs/uverbs{}", index));
  fill(device.ibdev_path, base::format("/sys/class/infiniband/{}", devices.name(index)));
  fill(device.name, devices.name(index));
  return &device;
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

std::vector<uint8_t> present_devices() {
  const base::Settings settings = settings_or_defaults();
  const core::Conditions conditions = fabric::read_conditions(settings);
  std::vector<uint8_t> present;
  for (uint8_t index = 0; index < settings.devices.size(); ++index) {
    if (conditions.devices[index].is_removed == 0) present.push_back(index);
  }
  return present;
}

ibv_context* open_device(uint8_t index) {
  ibv_device* device = device_at(index);
  try {
    runtime::Adapter::check_descriptors();
    const fabric::Fabric fabric(base::Settings::from_environment());
    auto* context = new Context(std::make_shared<fabric::ContextFile>(fabric, index));
    context->handle()->device = device;
    return context->handle();
  } catch (const std::exception& error) {
    // Programs do not probe by opening a device, so this failure is reported at once.
    if (!base::Settings::is_quiet())
      base::warn(base::format("cannot open {}: {}", &device->name[0], error.what()));
    throw;
  }
}

}  // namespace urnic::verbs

using namespace urnic;
using namespace urnic::verbs;

URNIC_EXPORT ibv_device** ibv_get_device_list(int* count) {
  if (count != nullptr) *count = 0;
  return pointer_call(__func__, [count] {
    std::vector<ibv_device*> devices;
    for (const uint8_t index : present_devices()) devices.push_back(device_at(index));
    auto** list = new ibv_device*[devices.size() + 1]();
    std::ranges::copy(devices, list);
    if (count != nullptr) *count = static_cast<int>(devices.size());
    return list;
  });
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
    guid = htobe64(
        core::Host(base::Settings::from_environment().for_device(device_index(device))).guid());
  });
  return guid;
}

URNIC_EXPORT ibv_context* ibv_open_device(ibv_device* device) {
  return pointer_call(__func__, [&] {
    const uint8_t index = device_index(device);
    if (std::ranges::count(present_devices(), index) == 0)
      base::refuse(ENODEV, "`urnic fault` has removed {}", &device->name[0]);
    return open_device(index);
  });
}

URNIC_EXPORT ibv_context* ibv_import_device(int cmd_fd) {
  return pointer_call(__func__, [&] {
    const base::Settings settings = base::Settings::from_environment();
    core::Profile(settings).require(core::Feature::sharing);
    runtime::Adapter::check_descriptors();
    const auto file = std::make_shared<fabric::ContextFile>(cmd_fd);
    if (!file->belongs_to(fabric::Fabric(settings)) ||
        std::ranges::count(present_devices(), file->device()) == 0) {
      base::refuse(ENODEV, "that cmd_fd is of another fabric or host, or of a removed device");
    }
    ibv_context* context = (new Context(file))->handle();
    file->adopt(cmd_fd);
    context->cmd_fd = cmd_fd;
    context->device = device_at(file->device());
    return context;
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
    adapter->enter();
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
