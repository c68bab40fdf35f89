#include "zerocopy/transport/device.hpp"

#include <fcntl.h>

#include <algorithm>

namespace urnic::zerocopy::detail {
namespace {

constexpr int listen_backlog = 1024;

template <typename Object>
Object* checked(Object* object, std::string_view action) {
  if (object == nullptr) throw Error(Status::no_memory, cannot(action));
  return object;
}

void set_nonblocking(int descriptor) {
  fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | O_NONBLOCK);
}

}  // namespace

Device::Device(CmChannel cm_channel, CmId listener, uint64_t cookie)
    : cm_channel_(std::move(cm_channel)),
      listener_(std::move(listener)),
      port_(listener_->port_num),
      cookies_{cookie} {
  set_nonblocking(cm_channel_->fd);
  if (rdma_listen(listener_.get(), listen_backlog) != 0) {
    throw Error(Status::unreachable, cannot("listen for connections"));
  }
  address_ = Address(*rdma_get_local_addr(listener_.get()));
  pd_.reset(checked(ibv_alloc_pd(listener_->verbs), "allocate a protection domain"));
  if (ibv_query_device(context(), &limits_) != 0) {
    throw Error(Status::unreachable, cannot("query the adapter"));
  }
  cookie_mr_ = register_memory(raw_bytes(cookies_), true);
  checked(cookie_mr_.get(), "register memory (see ulimit -l)");
  channel_.reset(checked(ibv_create_comp_channel(context()), "create a completion channel"));
  set_nonblocking(channel_->fd);
}

void Device::prepare(size_t links, bool wants_srq) {
  constexpr size_t cqes_per_link = receives_per_link + send_queue_depth;
  max_links_ = std::min(links, limits_.max_cqe / cqes_per_link);
  const auto entries = static_cast<int>(max_links_ * cqes_per_link);
  cq_.reset(checked(ibv_create_cq(context(), entries, nullptr, channel_.get(), 0),
                    "create a completion queue"));

  // If the adapter has no SRQ of this size, each QP has its own receive queue.
  const auto receives = static_cast<uint32_t>(max_links_ * receives_per_link);
  if (wants_srq && limits_.max_srq > 0 && receives <= static_cast<uint32_t>(limits_.max_srq_wr)) {
    ibv_srq_init_attr wanted{.attr = {.max_wr = receives, .max_sge = 1}};
    srq_.reset(ibv_create_srq(pd(), &wanted));
  }
}

bool Device::is_active() const {
  ibv_port_attr port{};
  return ibv_query_port(context(), port_, &port) == 0 && port.state == IBV_PORT_ACTIVE;
}

RailInfo Device::info() const {
  RailInfo info{.cookie_rkey = cookie_mr_->rkey,
                .cookie_address = reinterpret_cast<uintptr_t>(cookies_.data())};
  Address listener = address_;
  std::memcpy(info.listener.data(), listener.socket(), listener.size());
  return info;
}

OwnedMr Device::register_memory(ConstBytes memory, bool writable) const {
  // On iWARP the target of a READ needs remote write rights too.
  const unsigned writing = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
  const unsigned rights = IBV_ACCESS_REMOTE_READ | (writable ? writing : 0);
  return OwnedMr(ibv_reg_mr(pd(), const_cast<std::byte*>(memory.data()), memory.size(), rights));
}

ibv_sge Device::cookie_sge() {
  const uint64_t& word = cookies_[1 + cookie_reads_++ % (cookies_.size() - 1)];
  return {reinterpret_cast<uintptr_t>(&word), sizeof(uint64_t), cookie_mr_->lkey};
}

[[gnu::noinline]] Slot* Device::allocate_slot() {
  if (free_slots_.empty()) {
    const unsigned rights = IBV_ACCESS_LOCAL_WRITE;
    auto slab = std::make_unique<Slab>();
    slab->mr.reset(checked(ibv_reg_mr(pd(), slab->slots.data(), sizeof slab->slots, rights),
                           "register message buffers (see ulimit -l)"));
    for (Slot& slot : slab->slots) {
      slot.lkey = slab->mr->lkey;
      free_slots_.push_back(&slot);
    }
    slabs_.push_back(std::move(slab));
  }
  Slot* slot = free_slots_.back();
  free_slots_.pop_back();
  return slot;
}

void Device::trim_slots() {
  std::ranges::sort(free_slots_);
  std::erase_if(slabs_, [&](const std::unique_ptr<Slab>& slab) {
    const auto first = std::ranges::lower_bound(free_slots_, &slab->slots.front());
    const auto last = std::ranges::upper_bound(free_slots_, &slab->slots.back());
    if (last - first != receives_per_link) return false;
    free_slots_.erase(first, last);
    return true;
  });
}

void Device::post_receive(Slot* slot, ibv_qp* qp) const {
  ibv_sge sge{reinterpret_cast<uintptr_t>(slot->bytes.data()), Slot::capacity, slot->lkey};
  ibv_recv_wr request{reinterpret_cast<uintptr_t>(slot), nullptr, &sge, 1};
  ibv_recv_wr* bad = nullptr;
  errno = srq_ ? ibv_post_srq_recv(srq(), &request, &bad) : ibv_post_recv(qp, &request, &bad);
  if (errno != 0) throw Error(Status::no_memory, cannot("post a receive"));
}

void Device::reserve_srq_wqes() {
  for (; spare_srq_wqes_ < receives_per_link; ++spare_srq_wqes_)
    post_receive(allocate_slot(), nullptr);
  spare_srq_wqes_ -= receives_per_link;
}

void Device::arm() {
  if (!std::exchange(armed_, true)) ibv_req_notify_cq(cq(), 0);
}

void Device::take_cq_event() {
  ibv_cq* cq = nullptr;
  void* context = nullptr;
  if (ibv_get_cq_event(channel_.get(), &cq, &context) != 0) return;
  ibv_ack_cq_events(cq, 1);
  armed_ = false;
}

}  // namespace urnic::zerocopy::detail
