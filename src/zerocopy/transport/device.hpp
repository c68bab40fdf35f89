// The verbs objects that a node's connections on one adapter share.
#pragma once

#include <rdma/rdma_cma.h>

#include "zerocopy/base/wire.hpp"
#include "zerocopy/bootstrap/address.hpp"

namespace urnic::zerocopy::detail {

using CmChannel = Owned<rdma_event_channel, rdma_destroy_event_channel>;
using CmId = Owned<rdma_cm_id, rdma_destroy_id>;
using OwnedMr = Owned<ibv_mr, ibv_dereg_mr>;

// A registered bounce buffer for one SEND or one receive.
struct Slot {
  static constexpr size_t capacity = 8192 + 60;

  uint32_t lkey;
  std::array<std::byte, capacity> bytes;
};

// A sender has one credit for each receive WQE, so a SEND never meets an RNR NAK.
inline constexpr uint16_t receives_per_link = 16;
inline constexpr uint32_t send_queue_depth = 64;

class Device {
 public:
  // Takes an id that is bound to an adapter, and listens on it. Peers may read `cookie`.
  Device(CmChannel cm_channel, CmId listener, uint64_t cookie);
  Device(const Device&) = delete;

  // Creates the CQ, and an SRQ if that is wanted, once the size of the job is known.
  void prepare(size_t links, bool wants_srq);
  void stop_listening() { listener_.reset(); }
  // Returns false while the port is down, and after the device has failed.
  bool is_active() const;

  RailInfo info() const;
  Address address() const { return address_; }
  rdma_event_channel* cm_channel() const { return cm_channel_.get(); }
  ibv_context* context() const { return pd_->context; }
  ibv_pd* pd() const { return pd_.get(); }
  ibv_cq* cq() const { return cq_.get(); }
  ibv_srq* srq() const { return srq_.get(); }
  const ibv_device_attr& limits() const { return limits_; }
  size_t max_links() const { return max_links_; }
  // On iWARP a WRITE may complete before its bytes have left this host.
  bool is_iwarp() const { return context()->device->transport_type == IBV_TRANSPORT_IWARP; }

  // Returns null on failure.
  OwnedMr register_memory(ConstBytes memory, bool writable) const;
  ibv_sge cookie_sge();

  Slot* allocate_slot();
  void free_slot(Slot* slot) { free_slots_.push_back(slot); }
  // Frees the slabs in which no slot is in use.
  void trim_slots();
  void post_receive(Slot* slot, ibv_qp* qp) const;
  // Posts a new link's receive WQEs to the SRQ, less those that destroyed links left there.
  void reserve_srq_wqes();
  void release_srq_wqes(size_t count) { spare_srq_wqes_ += count; }

  void arm();
  int completion_descriptor() const { return channel_->fd; }
  void take_cq_event();

 private:
  struct Slab {
    std::array<Slot, receives_per_link> slots;
    OwnedMr mr;
  };

  CmChannel cm_channel_;
  CmId listener_;
  Address address_;
  uint8_t port_;
  ibv_device_attr limits_{};
  size_t max_links_ = 0;
  Owned<ibv_pd, ibv_dealloc_pd> pd_;
  // Peers read the first word. This rank's READs of their cookies land in the others, in turn.
  std::array<uint64_t, 128> cookies_;
  size_t cookie_reads_ = 0;
  OwnedMr cookie_mr_;
  std::vector<std::unique_ptr<Slab>> slabs_;
  std::vector<Slot*> free_slots_;
  Owned<ibv_comp_channel, ibv_destroy_comp_channel> channel_;
  Owned<ibv_cq, ibv_destroy_cq> cq_;
  Owned<ibv_srq, ibv_destroy_srq> srq_;
  size_t spare_srq_wqes_ = 0;
  bool armed_ = false;
};

}  // namespace urnic::zerocopy::detail
