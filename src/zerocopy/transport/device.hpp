// The verbs objects that all of a node's connections share.
#pragma once

#include <rdma/rdma_cma.h>

#include "zerocopy/base/wire.hpp"
#include "zerocopy/bootstrap/address.hpp"

namespace urnic::zerocopy::detail {

using CmId = Owned<rdma_cm_id, rdma_destroy_id>;
using OwnedMr = Owned<ibv_mr, ibv_dereg_mr>;

// A registered buffer for one SEND, at either end.
struct Slot {
  static constexpr size_t capacity = 8192 + 60;

  uint32_t key;
  std::array<std::byte, capacity> bytes;
};

// Receives for each connection. The sender has a credit for each, so that none is ever missing.
inline constexpr uint16_t receives_per_link = 16;
inline constexpr uint32_t sends_per_link = 48;

class Device {
 public:
  // Listens on the first of `addresses` that belongs to an adapter.
  explicit Device(const std::vector<Address>& addresses);
  Device(const Device&) = delete;

  // Makes the queues, once the size of the job is known.
  void prepare(size_t links);
  void stop_listening() { listener_.reset(); }

  Card card() const;
  Address address() const { return address_; }
  rdma_event_channel* events() const { return events_.get(); }
  ibv_context* context() const { return domain_->context; }
  ibv_pd* domain() const { return domain_.get(); }
  ibv_cq* completions() const { return completions_.get(); }
  ibv_srq* shared_receives() const { return shared_receives_.get(); }
  const ibv_device_attr& limits() const { return limits_; }
  size_t max_links() const { return max_links_; }
  // There, a WRITE may complete before its bytes have left this host.
  bool is_iwarp() const { return context()->device->transport_type == IBV_TRANSPORT_IWARP; }

  // Null on failure.
  OwnedMr register_memory(ConstBytes memory, bool writable) const;
  ibv_sge beacon_sink() const;

  Slot* take_slot();
  void give_back(Slot* slot) { free_slots_.push_back(slot); }
  void post_receive(Slot* slot, ibv_qp* qp) const;
  // Grows the shared queue by what a new link may use, unless an ended link left that much.
  void reserve_shared_receives();
  void release_shared_receives(size_t count) { spare_receives_ += count; }

  void arm();
  int completion_descriptor() const { return channel_->fd; }
  void take_completion_events();

 private:
  struct Slab {
    std::array<Slot, receives_per_link> slots;
    OwnedMr registration;
  };

  void listen_on(const std::vector<Address>& addresses);

  Owned<rdma_event_channel, rdma_destroy_event_channel> events_;
  CmId listener_;
  Address address_;
  ibv_device_attr limits_{};
  size_t max_links_ = 0;
  Owned<ibv_pd, ibv_dealloc_pd> domain_;
  // Peers read the first word, and our reads of theirs land in the second.
  std::array<uint64_t, 2> beacon_{random_word(), 0};
  OwnedMr beacon_registration_;
  std::vector<std::unique_ptr<Slab>> slabs_;
  std::vector<Slot*> free_slots_;
  Owned<ibv_comp_channel, ibv_destroy_comp_channel> channel_;
  Owned<ibv_cq, ibv_destroy_cq> completions_;
  Owned<ibv_srq, ibv_destroy_srq> shared_receives_;
  size_t spare_receives_ = 0;
  bool armed_ = false;
};

}  // namespace urnic::zerocopy::detail
