#include "zerocopy/transport/device.hpp"

#include <fcntl.h>

namespace urnic::zerocopy::detail {
namespace {

constexpr int listen_backlog = 1024;

template <typename Object>
Object* made(Object* object, std::string_view action) {
  if (object == nullptr) throw Error(Status::no_memory, cannot(action));
  return object;
}

void never_block(int descriptor) {
  fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | O_NONBLOCK);
}

}  // namespace

Device::Device(const std::vector<Address>& addresses)
    : events_(made(rdma_create_event_channel(), "open the connection manager")) {
  never_block(events_->fd);
  listen_on(addresses);
  domain_.reset(made(ibv_alloc_pd(listener_->verbs), "allocate a protection domain"));
  if (ibv_query_device(context(), &limits_) != 0) {
    throw Error(Status::unreachable, cannot("query the adapter"));
  }
  beacon_registration_ = register_memory(raw_bytes(beacon_), true);
  made(beacon_registration_.get(), "register memory (see ulimit -l)");
  channel_.reset(made(ibv_create_comp_channel(context()), "create a completion channel"));
  never_block(channel_->fd);
}

void Device::listen_on(const std::vector<Address>& addresses) {
  std::string tried;
  for (Address address : addresses) {
    rdma_cm_id* id = nullptr;
    if (rdma_create_id(events(), &id, nullptr, RDMA_PS_TCP) != 0) {
      throw Error(Status::no_memory, cannot("create a listener"));
    }
    listener_.reset(id);
    if (rdma_bind_addr(id, address.socket()) == 0 && id->verbs != nullptr &&
        rdma_listen(id, listen_backlog) == 0) {
      address_ = Address(*rdma_get_local_addr(id));
      return;
    }
    tried += ' ' + address.host_text();
  }
  throw Error(Status::unreachable, "no RDMA adapter has any of these addresses:" + tried);
}

void Device::prepare(size_t links) {
  constexpr size_t entries_per_link = receives_per_link + sends_per_link;
  max_links_ = std::min(links, limits_.max_cqe / entries_per_link);
  const auto entries = static_cast<int>(max_links_ * entries_per_link);
  completions_.reset(made(ibv_create_cq(context(), entries, nullptr, channel_.get(), 0),
                          "create a completion queue"));

  // Without a shared queue of this size, each connection has its own.
  const auto receives = static_cast<uint32_t>(max_links_ * receives_per_link);
  if (limits_.max_srq > 0 && receives <= static_cast<uint32_t>(limits_.max_srq_wr)) {
    ibv_srq_init_attr wanted{.attr = {.max_wr = receives, .max_sge = 1}};
    shared_receives_.reset(ibv_create_srq(domain(), &wanted));
  }
}

Card Device::card() const {
  Card card{.beacon_value = beacon_[0],
            .beacon_address = reinterpret_cast<uintptr_t>(beacon_.data()),
            .beacon_key = beacon_registration_->rkey,
            .version = protocol_version};
  Address listener = address_;
  std::memcpy(card.listener.data(), listener.socket(), listener.size());
  return card;
}

OwnedMr Device::register_memory(ConstBytes memory, bool writable) const {
  // On iWARP the target of a READ needs remote write rights too.
  const unsigned writing = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
  const unsigned rights = IBV_ACCESS_REMOTE_READ | (writable ? writing : 0);
  return OwnedMr(
      ibv_reg_mr(domain(), const_cast<std::byte*>(memory.data()), memory.size(), rights));
}

ibv_sge Device::beacon_sink() const {
  return {reinterpret_cast<uintptr_t>(&beacon_[1]), sizeof(uint64_t), beacon_registration_->lkey};
}

Slot* Device::take_slot() {
  if (free_slots_.empty()) {
    const unsigned rights = IBV_ACCESS_LOCAL_WRITE;
    auto slab = std::make_unique<Slab>();
    slab->registration.reset(
        made(ibv_reg_mr(domain(), slab->slots.data(), sizeof slab->slots, rights),
             "register message buffers (see ulimit -l)"));
    for (Slot& slot : slab->slots) {
      slot.key = slab->registration->lkey;
      free_slots_.push_back(&slot);
    }
    slabs_.push_back(std::move(slab));
  }
  Slot* slot = free_slots_.back();
  free_slots_.pop_back();
  return slot;
}

void Device::post_receive(Slot* slot, ibv_qp* qp) const {
  ibv_sge piece{reinterpret_cast<uintptr_t>(slot->bytes.data()), Slot::capacity, slot->key};
  ibv_recv_wr request{reinterpret_cast<uintptr_t>(slot), nullptr, &piece, 1};
  ibv_recv_wr* bad = nullptr;
  errno = shared_receives_ ? ibv_post_srq_recv(shared_receives(), &request, &bad)
                           : ibv_post_recv(qp, &request, &bad);
  if (errno != 0) throw Error(Status::no_memory, cannot("post a receive"));
}

void Device::reserve_shared_receives() {
  for (; spare_receives_ < receives_per_link; ++spare_receives_) post_receive(take_slot(), nullptr);
  spare_receives_ -= receives_per_link;
}

void Device::arm() {
  if (!std::exchange(armed_, true)) ibv_req_notify_cq(completions(), 0);
}

void Device::take_completion_events() {
  ibv_cq* queue = nullptr;
  void* context = nullptr;
  if (ibv_get_cq_event(channel_.get(), &queue, &context) != 0) return;
  ibv_ack_cq_events(queue, 1);
  armed_ = false;
}

}  // namespace urnic::zerocopy::detail
