#include "adapter/abi/rdmacm/id.hpp"

#include "adapter/abi/verbs/address_handle.hpp"

namespace urnic::rdmacm {
namespace {

template <typename Value>
Value option_value(ConstBytes bytes) {
  if (bytes.size() != sizeof(Value)) {
    base::refuse(EINVAL, "optlen is {}, but this option has {} bytes", bytes.size(), sizeof(Value));
  }
  Value value{};
  std::memcpy(&value, bytes.data(), sizeof value);
  return value;
}

}  // namespace

Id::Id(Device& device, Channel* channel, void* context, rdma_port_space space) : device_(&device) {
  if (space != RDMA_PS_TCP && space != RDMA_PS_UDP && space != RDMA_PS_IB &&
      space != RDMA_PS_IPOIB) {
    base::refuse(EINVAL, "there is no port space {:#x}", raw(space));
  }
  abi().context = context;
  abi().ps = space;
  abi().qp_type = space == RDMA_PS_UDP || space == RDMA_PS_IPOIB ? IBV_QPT_UD : IBV_QPT_RC;
  binding_.space = static_cast<uint16_t>(space);
  params_.mtu = verbs::mtu_of(host());
  use_channel(channel);
}

Id::~Id() {
  // Requests that the program has not seen are destroyed with their listener.
  for (const auto& event :
       events_->withdraw([this](const auto& each) { return each->owner == this; })) {
    if (event->subject != this) delete event->subject;
  }
  trace::select(adapter().settings().device);
  detach_from_groups();
  connection_.reset();
  release_bindings();
  adapter().progress().finish_call();
}

void Id::release_other_bindings() {
  for (const auto& [device, binding] : std::exchange(other_bindings_, {})) {
    device->listeners.erase(this);
    device->adapter().transport().release(binding);
  }
}

void Id::release_bindings() {
  release_other_bindings();
  device_->listeners.erase(this);
  device_->ids.erase(this);
  adapter().transport().release(binding_);
  binding_.token = 0;
}

void Id::on_device_event(rdma_cm_event_type type) {
  post(std::make_unique<Event>(*this, type));
  if (type != RDMA_CM_EVENT_DEVICE_REMOVAL) return;
  stage_ = Stage::removed;
  next_hop_.reset();
  connection_.reset();
  release_bindings();
}

Id& Id::of(rdma_cm_id* handle) {
  Id& id = require(handle);
  runtime::Adapter::check_descriptors();
  id.adapter().enter();
  return id;
}

void Id::acknowledge_kept_event() const {
  if (Event* event = Event::find(std::exchange(abi().event, nullptr))) acknowledge(*event);
}

void Id::use_channel(Channel* channel) {
  std::unique_ptr<Channel> own = channel == nullptr ? std::make_unique<Channel>() : nullptr;
  const Channel& next = own ? *own : *channel;
  const std::shared_ptr<Events> previous = std::exchange(events_, next.events);
  abi().channel = &next.abi();
  own_channel_ = std::move(own);
  if (!previous || previous == events_) return;
  for (auto& event : previous->withdraw([this](const auto& each) { return each->owner == this; })) {
    Id& subject = *event->subject;
    post(std::move(event));
    // A request that has not been seen moves with its listener.
    if (&subject != this) subject.use_channel(channel);
  }
}

void Id::require_stage(Stage stage, std::string_view needed_call) const {
  if (stage_ == Stage::removed)
    base::refuse(ENODEV, "the id's device has been removed, so the id can only be destroyed");
  if (stage_ != stage && stage_ >= Stage::connecting)
    base::refuse(EINVAL,
                 "this id has been used for a connection, and an id serves only one\n  fix: "
                 "destroy it, and take a new one from rdma_create_id");
  if (stage_ != stage) base::refuse(EINVAL, "this call must directly follow {}", needed_call);
}

void Id::set_option(int level, int name, ConstBytes value) {
  if (level == RDMA_OPTION_IB) base::refuse(EOPNOTSUPP, "urnic has no InfiniBand paths");
  switch (level == RDMA_OPTION_ID ? name : -1) {
    case RDMA_OPTION_ID_TOS: params_.traffic_class = option_value<uint8_t>(value); return;
    case RDMA_OPTION_ID_REUSEADDR: binding_.shares_port = option_value<int>(value) != 0; return;
    case RDMA_OPTION_ID_AFONLY:
      if (stage_ > Stage::bound) base::refuse(EINVAL, "the id is already listening or resolved");
      binding_.own_family_only = option_value<int>(value) != 0;
      return;
    case RDMA_OPTION_ID_ACK_TIMEOUT:
      if (is_datagram()) base::refuse(EINVAL, "a datagram id has no ACK timeout");
      base::require_at_most("the ACK timeout", option_value<uint8_t>(value), 31);
      params_.ack_timeout = option_value<uint8_t>(value);
      return;
    default: base::refuse(ENOSYS, "there is no option {} at level {}", name, level);
  }
}

int create_id(rdma_event_channel* channel, rdma_cm_id** id, void* context, rdma_port_space space) {
  return verbs::minus_one_call("rdma_create_id", [&] {
    rdma_cm_id*& result = verbs::required(id, "id");
    Channel* wanted = channel != nullptr ? &Channel::require(channel) : nullptr;
    result = &(new Id(Device::get(), wanted, context, space))->abi();
  });
}

int destroy_id(rdma_cm_id* handle) {
  const int status =
      verbs::await_acknowledgements("rdma_destroy_id", Id::noun, handle, [handle]() -> uint32_t {
        Id& id = Id::require(handle);
        runtime::Adapter::check_descriptors();
        if (id.adapter().is_abandoned()) return 0;
        id.acknowledge_kept_event();
        if (id.unacknowledged != 0) return id.unacknowledged;
        delete &id;
        return 0;
      });
  return status == 0 ? 0 : -1;
}

int migrate_id(rdma_cm_id* handle, rdma_event_channel* channel) {
  const int status =
      verbs::await_acknowledgements("rdma_migrate_id", Id::noun, handle, [&]() -> uint32_t {
        Id& id = Id::of(handle);
        if (id.is_synchronous() && channel == nullptr)
          base::refuse(EINVAL, "the id is synchronous already");
        Channel* wanted = channel != nullptr ? &Channel::require(channel) : nullptr;
        id.acknowledge_kept_event();
        if (id.unacknowledged == 0) id.use_channel(wanted);
        return id.unacknowledged;
      });
  return status == 0 ? 0 : -1;
}

int set_option(rdma_cm_id* handle, int level, int name, void* value, size_t size) {
  return id_call("rdma_set_option", handle, [&](Id& id) {
    id.set_option(level, name, {&verbs::required(static_cast<std::byte*>(value), "optval"), size});
  });
}

}  // namespace urnic::rdmacm
