// The tables that all the queues of one adapter share.
#pragma once

#include <map>
#include <utility>

#include "adapter/core/host.hpp"
#include "adapter/core/key_table.hpp"
#include "adapter/core/observers.hpp"
#include "adapter/core/profile.hpp"
#include "adapter/core/qp_status.hpp"
#include "base/mapping.hpp"
#include "base/scheduler.hpp"

namespace urnic::core {

enum class XrcDomain : uint32_t {};

struct XrcTarget {
  XrcDomain domain{};
  ReceiveQueue* receives = nullptr;
  CompletionQueue* cq = nullptr;
};

class Nic {
 public:
  // QP numbers start at `first_index`, so that a process does not repeat those of the one that had
  // its slot before.
  Nic(base::Scheduler& scheduler, Statistics& statistics, KeyTable& keys, Slot slot,
      uint16_t first_index, const Profile& profile = {});

  base::Scheduler& scheduler;
  Statistics& statistics;
  Counters& counters = statistics.counters[0];
  std::array<Shard, shard_count> shards;
  KeyTable& keys;
  const Profile profile;
  ErrorObserver* error_observer = &null_error_observer();
  QueueObserver* observers = nullptr;  // A list. Its members outlive every QP.
  PlacementHook* placement = nullptr;
  // These three are set before any QP is created.
  bool has_short_path = true;
  bool has_shards = false;
  // The devices of a process share the shards' locks, so each begins with another shard.
  uint8_t first_shard = 1;
  PerFamily<Address> addresses{};
  uint16_t lid = 0;  // Of this port, and so of every sender that has one.

  static ErrorObserver& null_error_observer();

  // The short path tells no observer, so the first one turns it off. They hear in this order.
  void attach(QueueObserver& observer) {
    has_short_path = false;
    QueueObserver** end = &observers;
    while (*end != nullptr) end = &(*end)->next_observer;
    *end = &observer;
  }
  template <typename Event, typename... Args>
  void notify(Event event, Args&&... arguments) const {
    for (QueueObserver* each = observers; each != nullptr; each = each->next_observer)
      [[unlikely]] (each->*event)(arguments...);
  }

  // While the link is down, or loses or delays packets, requests take the wire's general path.
  bool is_impaired() const { return is_impaired_; }
  void set_impaired(bool is_impaired);

  Slot slot() const { return slot_; }
  // The sums of the shards' counts.
  uint64_t completions() const;
  uint64_t receives() const;
  uint64_t total(Counter counter) const;

  // No shard from this index on has ever had a queue.
  uint8_t shards_used() const { return shards_used_; }
  // Puts the queues of a new QP, any of which may be null, into one shard. A queue that already has
  // a shard keeps it.
  void assign_shard(std::initializer_list<ShardMember*> queues);

  Qpn add(QueuePair& qp);
  void remove(Qpn qpn);
  QueuePair* at(uint16_t index) const { return (*queue_pairs_)[index]; }
  QueuePair* find(Qpn qpn) const { return slot_of(qpn) == slot_ ? at(index_of(qpn)) : nullptr; }

  // Calls `visit`, which may not add or remove any, with each QP.
  void for_each_qp(const std::function<void(QueuePair&)>& visit) const;

  uint32_t add_xrc_target(const XrcTarget& target);
  void remove_xrc_target(uint32_t srq_number) { xrc_targets_.erase(srq_number); }
  const XrcTarget* find_xrc_target(XrcDomain domain, uint32_t srq_number) const;

 private:
  using QpTable = std::array<QueuePair*, qpns_per_slot>;

  Slot slot_;
  uint8_t shards_used_ = 1;
  bool is_impaired_ = false;
  base::Mapping qp_memory_{sizeof(QpTable)};
  QpTable* queue_pairs_ = &qp_memory_.as<QpTable>();
  uint32_t qp_count_ = 0;
  uint16_t first_qp_index_;
  // QP numbers cycle within a range that grows with the QPs, since each one used keeps some memory.
  uint32_t qp_range_ = 4096;
  uint32_t qps_made_ = 0;
  std::map<uint32_t, XrcTarget> xrc_targets_;
  uint16_t next_srq_index_ = 0;
};

}  // namespace urnic::core
