// What a process publishes to its local peers and the daemon. Only the owner writes; they map it
// read-only. It starts as all zeroes, and most of it is never touched.
#pragma once

#include <linux/futex.h>
#include <pthread.h>

#include "adapter/cm/ib_manager.hpp"
#include "adapter/core/error_report.hpp"
#include "adapter/core/host.hpp"
#include "adapter/core/key_entry.hpp"
#include "adapter/core/qp_status.hpp"
#include "base/mapping.hpp"
#include "base/memory_map.hpp"
#include "base/path.hpp"

namespace urnic::fabric {

// A connected QP, from RTR until it stops. The owner sets `peer` last. After it clears `peer` or
// removes a right, it waits for its peers' copies to end.
struct PublishedQp {
  base::SharedAtomic<Qpn> peer;
  std::atomic<bool> sends_packets;
  Service service;
  Family family;
  uint32_t responder_depth;
  uint32_t mtu;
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
struct ExitPacket {
  std::atomic<uint32_t> size;
  Path path;
  Slot slot;
  std::array<std::byte, protocol::ack_bytes> packet;
};

struct SharedState {
  // The adapter's thread holds this robust mutex, which the kernel marks at exit and at exec. A pid
  // alone could come to mean another program.
  pthread_mutex_t liveness;
  pid_t pid;
  std::array<char, 16> name;
  uint64_t run;
  bool wire_only;
  bool enforces_timeouts;  // Timeouts count, even while a local peer lives.
  bool checks_atomics;     // Its profile may lack atomics, so they must take the ring.
  // Pages are being swapped. The owner sets it, and then waits for its peers' copies to end.
  std::atomic<bool> is_swapping;
  std::atomic<uint32_t> files_closed;  // Counts the backing files that it has closed.

  // Counts the times that the owner found each socket empty.
  alignas(2 * cache_line_bytes) core::PerFamily<std::atomic<uint32_t>> socket_drains;
  alignas(2 * cache_line_bytes) core::Statistics statistics;
  ExitPacket held_ack;

  alignas(2 * cache_line_bytes) std::array<PublishedQp, qpns_per_slot> qps;
  std::array<core::ErrorReport, qpns_per_slot> error_reports;
  std::array<core::KeyEntry, core::key_rows> keys;
  std::array<PublishedBacking, core::key_rows> backings;  // By the row of the region.

  // The daemon reads these once the owner has gone.
  uint32_t exit_message_count;
  std::array<cm::ExitMessage, cm::max_connections> exit_messages;

  void init_liveness();
  // The calling thread stands for the owner until it ends or calls mark_exited().
  void mark_alive();
  void mark_exited();
  bool is_alive() const {
    // The futex word holds the owning thread's id, which the kernel clears.
    return (__atomic_load_n(&liveness.__data.__lock, __ATOMIC_ACQUIRE) & FUTEX_TID_MASK) != 0;
  }

  // The backing of the region which a live key names, or to which its window is bound.
  const Backing* backing_of(Key key) const {
    const core::KeyEntry* row = core::KeyView(keys.data()).find(key);
    if (row == nullptr) return nullptr;
    const bool is_region = row->kind == core::KeyEntry::Kind::region;
    return backings[is_region ? core::row_index(key) : row->bound_region % core::key_rows].get();
  }
};

// Another process's shared state.
class SharedStateView {
 public:
  explicit SharedStateView(const base::Descriptor& file)
      : mapping_(file, sizeof(SharedState), base::Mapping::Access::read) {}

  const SharedState* operator->() const { return &mapping_.as<const SharedState>(); }

 private:
  base::Mapping mapping_;
};

using SharedStatePtr = std::shared_ptr<const SharedStateView>;

class LocalPeers {
 public:
  // The shared state of the live process in `slot`, or null.
  virtual const SharedStatePtr& local_peer(Slot slot) = 0;
  // The same, or else that of an exited process that had the slot and was known to us.
  virtual const SharedState* latest_state(Slot slot) = 0;

 protected:
  ~LocalPeers() = default;
};

}  // namespace urnic::fabric
