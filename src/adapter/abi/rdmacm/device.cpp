#include "adapter/abi/rdmacm/device.hpp"

#include <fcntl.h>

#include "adapter/abi/rdmacm/id.hpp"
#include "adapter/abi/verbs/device.hpp"
#include "adapter/abi/verbs/domains.hpp"
#include "adapter/diagnostics/log.hpp"

namespace urnic::rdmacm {

Device::Device(uint8_t index)
    : context_(verbs::open_device(index)), adapter_(verbs::Context::of(context_).share_adapter()) {
  adapter_->transport().listen(*this);
  adapter_->health().on_cm_event = [this](rdma_cm_event_type event) {
    for (Id* id : std::vector(ids.begin(), ids.end())) id->on_device_event(event);
  };
  adapter_->inspector().subjects.insert(this);
}

void Device::describe(snapshot::Snapshot& snapshot) const {
  if (snapshot.threads.empty()) return;
  for (const Id* id : listeners) id->describe(snapshot);
  for (Id* id : ids) {
    if (!listeners.contains(id)) id->describe(snapshot);
  }
}

Device& Device::get(uint8_t index) {
  // Never destroyed. A device whose adapter is abandoned stays too, since its ids point to it.
  static auto* const devices = new std::array<std::vector<Device*>, base::max_devices>;
  runtime::Adapter::check_descriptors();
  std::vector<Device*>& opened = (*devices)[index];
  if (opened.empty() || opened.back()->adapter().is_abandoned())
    opened.push_back(new Device(index));
  opened.back()->adapter().enter();
  return *opened.back();
}

Device& Device::with_address(const Address& address) {
  return get(get().adapter().host().sibling_with(address).value_or(0));
}

Device& Device::towards(const Address& destination) {
  const core::Host& first = get().adapter().host();
  if (first.means_this_adapter(destination)) return get();
  const std::optional<uint8_t> owner = first.sibling_with(destination);
  return get(owner ? *owner : first.device_towards(destination));
}

ibv_context* Device::context() {
  if (verbs::Context::of(context_).has_failed() && !adapter_->health().has_failed()) {
    context_ = verbs::open_device(adapter_->settings().device);
    default_pd_ = nullptr;
    default_xrcd_ = nullptr;
  }
  return context_;
}

ibv_pd* Device::default_pd() {
  verbs::Context& current = verbs::Context::of(context());
  if (verbs::Pd::find(default_pd_) != nullptr) return default_pd_;
  const verbs::Pd& pd = current.create<verbs::Pd>(nullptr, nullptr);
  if (strict::Auditor* auditor = adapter_->auditor())
    auditor->resources().forget(static_cast<const verbs::Object*>(&pd));
  default_pd_ = &pd.abi();
  return default_pd_;
}

ibv_xrcd* Device::default_xrcd() {
  verbs::Context& current = verbs::Context::of(context());
  if (verbs::Xrcd::find(default_xrcd_) != nullptr) return default_xrcd_;
  current.profile().require(core::Feature::xrc);
  const verbs::Xrcd& domain = current.create<verbs::Xrcd>(
      ibv_xrcd_init_attr{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT});
  if (strict::Auditor* auditor = adapter_->auditor())
    auditor->resources().forget(static_cast<const verbs::Object*>(&domain));
  default_xrcd_ = &domain.abi();
  return default_xrcd_;
}

Id* Device::listener_for(const cm::Route& route, ibv_qp_type type) const {
  const auto found =
      std::ranges::find_if(listeners, [&](const Id* id) { return id->wants(route, type); });
  return found != listeners.end() ? *found : nullptr;
}

cm::Verdict Device::consider(const cm::Route& route, ibv_qp_type type) {
  using cm::Verdict;
  const Id* listener = listener_for(route, type);
  if (listener == nullptr) return Verdict::no_listener;
  return listener->backlog_is_full() ? Verdict::too_busy : Verdict::wanted;
}

void Device::on_request(std::unique_ptr<cm::Connection> connection, const cm::Route& route,
                        const cm::ConnParam& request) {
  try {
    listener_for(route, request.type)->on_request(*this, std::move(connection), route, request);
  } catch (const std::exception& error) {
    log::report("request",
                base::format("a connection request had to be rejected: {}", error.what()));
  }
}

ibv_context** get_devices(int* count) {
  if (count != nullptr) *count = 0;
  return verbs::pointer_call("rdma_get_devices", [count] {
    std::vector<ibv_context*> contexts;
    for (const uint8_t index : verbs::present_devices())
      contexts.push_back(Device::get(index).context());
    auto** list = new ibv_context*[contexts.size() + 1]();
    std::ranges::copy(contexts, list);
    if (count != nullptr) *count = static_cast<int>(contexts.size());
    return list;
  });
}

void free_devices(ibv_context** list) { delete[] list; }

}  // namespace urnic::rdmacm
