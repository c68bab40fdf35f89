#include "adapter/abi/rdmacm/device.hpp"

#include "adapter/abi/rdmacm/id.hpp"
#include "adapter/abi/verbs/device.hpp"
#include "adapter/abi/verbs/domains.hpp"
#include "adapter/diagnostics/log.hpp"

namespace urnic::rdmacm {

Device::Device()
    : context_(verbs::open_device()), adapter_(verbs::Context::of(context_).share_adapter()) {
  adapter_->transport().listen(*this);
}

Device& Device::get() {
  // Never destroyed. A device whose adapter is abandoned stays too, since its ids point to it.
  static auto* const devices = new std::vector<Device*>;
  runtime::Adapter::check_descriptors();
  if (devices->empty() || devices->back()->adapter().is_abandoned()) devices->push_back(new Device);
  return *devices->back();
}

ibv_pd* Device::default_pd() {
  if (verbs::Pd::find(default_pd_) == nullptr) {
    default_pd_ = &verbs::Context::of(context_).create<verbs::Pd>(nullptr, nullptr).abi();
  }
  return default_pd_;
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
    listener_for(route, request.type)->on_request(std::move(connection), route, request);
  } catch (const std::exception& error) {
    log::report("request",
                base::format("a connection request had to be rejected: {}", error.what()));
  }
}

ibv_context** get_devices(int* count) {
  ibv_context** list = verbs::pointer_call("rdma_get_devices", [] {
    ibv_context* context = Device::get().context();
    return new ibv_context* [2] { context, nullptr };
  });
  if (count != nullptr) *count = list != nullptr ? 1 : 0;
  return list;
}

void free_devices(ibv_context** list) { delete[] list; }

}  // namespace urnic::rdmacm
