// What a process publishes to its local peers and the daemon. Only the owner writes, except to the
// event offers and to `shares_domains`. It starts as all zeroes, and most of it is never touched.
#pragma once

#include <linux/futex.h>
#include <pthread.h>

#include "adapter/cm/ib_manager.hpp"
#include "adapter/cm/port_table.hpp"
#include "adapter/core/error_report.hpp"
#include "adapter/core/host.hpp"
#include "adapter/core/key_entry.hpp"
#include "adapter/core/qp_status.hpp"
#include "base/mapping.hpp"
#include "base/memory_map.hpp"
#include "base/path.hpp"
#include "fabric/event_offer.hpp"
#include "fabric/published_text.hpp"

namespace urnic::fabric {

// A QP that local peers can reach, from RTR until it stops. The owner sets `peer` last. After it
// clears `peer` or removes a right, it waits for its peers' copies to end.
struct PublishedQp {
  base::SharedAtomic<Qpn> peer;
  std::atomic<bool> sends_packets;
  Service service;
  Family family;
  uint8_t shard;  // Where its requests are to arrive.
  uint16_t responder_depth;
  uint16_t mtu;
  uint16_t send_offer;  // The event offers of its CQs.
  uint16_t receive_offer;
  uint32_t first_psn;  // Its rq_psn.
  base::SharedAtomic<uint32_t> access;
  core::Domain domain;

  bool is_connected_to(Qpn other) const { return peer.load(std::memory_order_acquire) == other; }
};

// The part of a region that lies in a file which local peers can map.
struct Backing {
  base::Range bytes;  // At the owner's addresses.
  uint64_t offset;    // Of the first byte, in the file.
  base::FileId file;
  int descriptor;  // The owner's.
  bool writable;
};

// After the owner withdraws one, it waits for its peers' copies to end.
class PublishedBacking {
 public:
  void publish(const Backing& backing) {
    backing_ = backing;
    is_valid_.store(true, std::memory_order_release);
  }
  void withdraw() { is_valid_ = false; }
  const Backing* get() const {
    return is_valid_.load(std::memory_order_acquire) ? &backing_ : nullptr;
  }

 private:
  std::atomic<bool> is_valid_;
  Backing backing_;
};

// A packet that the daemon sends if the owner dies first.
struct alignas(false_sharing_bytes) ExitPacket {
  std::atomic<uint32_t> size;
  Path path;
  Slot slot;
  std::array<std::byte, protocol::ack_bytes> packet;
};

// What --strict tells a local peer, which knows the other half of the story.
struct StrictNotices {
  // The latest incoming request that drew a finding. The requester is set last.
  std::atomic<Qpn> requester;
  std::atomic<uint64_t> address;
  // The latest request that the schedule let overtake one on another QP.
  PublishedText<720> overtaking;
};

// The part that every local peer maps.
struct SharedHeader {
  // The adapter's thread holds this robust mutex, which the kernel marks at exit and at exec. A pid
  // alone could come to mean another program.
  pthread_mutex_t liveness;
  pid_t pid;
  std::array<char, 16> name;
  uint64_t run;
  std::atomic<uint64_t> conditions_generation;  // Of the core::Conditions that it obeys.
  uint8_t device;
  bool wire_only;
  bool enforces_timeouts;  // Timeouts count, even while a local peer lives.
  bool checks_atomics;     // Its profile may lack atomics, so they must take the ring.
  // One of its protection domains is shared. The process that imports one sets this.
  std::atomic<bool> shares_domains;
  // Pages are being swapped. The owner sets it, and then waits for its peers' copies to end.
  std::atomic<bool> is_swapping;
  std::atomic<uint32_t> files_closed;  // Counts the backing files that it has closed.
  // The owner adds 1 after it withdraws a key, a backing, a right or a QP, and before it waits for
  // its peers' copies. What a peer has looked up holds until then.
  base::SharedAtomic<uint64_t> withdrawals;

  // The progress thread sleeps, but will poll the rings within a tick even with no doorbell.
  alignas(false_sharing_bytes) base::SharedAtomic<bool> is_ticking;
  // Counts the times that the owner found each socket empty.
  alignas(false_sharing_bytes) core::PerFamily<std::atomic<uint32_t>> socket_drains;
  alignas(false_sharing_bytes) std::array<PublishedQp, qpns_per_slot> qps;
  StrictNotices strict;

  void init_liveness();
  // The calling thread stands for the owner until it ends or calls mark_exited().
  void mark_alive();
  void mark_exited();
  // The same from any thread, if that one cannot be woken.
  void mark_abandoned() { __atomic_store_n(&liveness.__data.__lock, 0, __ATOMIC_RELEASE); }
  bool is_alive() const {
    // The futex word holds the owning thread's id, which the kernel clears.
    return (__atomic_load_n(&liveness.__data.__lock, __ATOMIC_ACQUIRE) & FUTEX_TID_MASK) != 0;
  }
};

// The name of its memfd.
inline constexpr const char* shared_state_label = "urnic-noticeboard";

struct SharedState : SharedHeader {
  EventOffers event_offers;
  core::Statistics statistics;
  std::array<core::ErrorReport, qpns_per_slot> error_reports;

  std::array<core::KeyEntry, core::key_rows> keys;
  std::array<PublishedBacking, core::key_rows> backings;  // By the row of the region.

  // The daemon reads these once the owner has gone.
  std::array<ExitPacket, core::shard_count> held_acks;
  uint32_t exit_message_count;
  std::array<cm::ExitMessage, cm::max_connections> exit_messages;

  // A new daemon reads these, since the owner may be stopped and unable to tell it. A vacant one
  // has the token 0.
  uint32_t binding_count;
  std::array<cm::Binding, cm::max_connections> bindings;

  std::array<PublishedText<1 << 20>, inspection_count> snapshots;
};

// All of another process's shared state, for the daemon and the tools.
class SharedStateView {
 public:
  explicit SharedStateView(const base::Descriptor& file)
      : mapping_(file, sizeof(SharedState), base::Mapping::Access::read) {}

  const SharedState* operator->() const { return &mapping_.as<const SharedState>(); }

 private:
  base::Mapping mapping_;
};

}  // namespace urnic::fabric
