#include "adapter/core/nic.hpp"

#include <algorithm>

#include "adapter/core/queue_pair.hpp"
#include "base/error.hpp"

namespace urnic::core {

Nic::Nic(base::Scheduler& scheduler, Statistics& statistics, KeyTable& keys, Slot slot,
         uint16_t first_index, const Profile& profile)
    : scheduler(scheduler),
      statistics(statistics),
      keys(keys),
      profile(profile),
      slot_(slot),
      first_qp_index_(first_index) {
  for (uint8_t index = 0; index < shard_count; ++index)
    shards[index] = {.counters = &statistics.counters[index], .index = index};
}

uint64_t Nic::completions() const {
  uint64_t sum = 0;
  for (const Shard& shard : shards) sum += shard.completions;
  return sum;
}

uint64_t Nic::receives() const {
  uint64_t sum = 0;
  for (const Shard& shard : shards) sum += shard.receives;
  return sum;
}

uint64_t Nic::total(Counter counter) const {
  uint64_t sum = 0;
  for (const Shard& shard : std::span(shards).first(shards_used_))
    sum += (*shard.counters)[counter];
  return sum;
}

void Nic::assign_shard(std::initializer_list<ShardMember*> queues) {
  Shard* chosen = nullptr;
  for (const ShardMember* queue : queues) {
    if (chosen == nullptr && queue != nullptr) chosen = queue->shard();
  }
  if (chosen == nullptr && !has_shards) chosen = shards.data();
  if (chosen == nullptr) {
    chosen = std::ranges::min_element(
        shards.begin() + 1, shards.end(), {},
        [this](const Shard& shard) { return std::pair(shard.queues, shard.index < first_shard); });
  }
  for (ShardMember* queue : queues) {
    if (queue != nullptr) queue->join(*chosen);
  }
  if (chosen->queues != 0) shards_used_ = std::max<uint8_t>(shards_used_, chosen->index + 1);
}

void Nic::set_impaired(bool is_impaired) {
  if (std::exchange(is_impaired_, is_impaired) != is_impaired)
    for_each_qp([](QueuePair& qp) { qp.update_short_path(); });
}

// Never destroyed: the program's threads may use the adapter while it exits.
ErrorObserver& Nic::null_error_observer() {
  static auto* const observer = new ErrorObserver;
  return *observer;
}

Qpn Nic::add(QueuePair& qp) {
  if (qp_count_ == profile.max_qp) {
    base::refuse(ENOMEM, "this process has {} QPs, which is the limit (max_qp)", qp_count_);
  }
  if (2 * qp_count_ >= qp_range_) qp_range_ *= 2;
  uint16_t index = 0;
  do {
    index = static_cast<uint16_t>(first_qp_index_ + qps_made_++ % qp_range_);
  } while ((*queue_pairs_)[index] != nullptr);
  (*queue_pairs_)[index] = &qp;
  statistics.qps[index] = {};
  statistics.live_qps.set(index);
  ++qp_count_;
  return qpn_at(slot_, index);
}

void Nic::remove(Qpn qpn) {
  assert(find(qpn) != nullptr);
  (*queue_pairs_)[index_of(qpn)] = nullptr;
  statistics.live_qps.reset(index_of(qpn));
  --qp_count_;
}

void Nic::for_each_qp(const std::function<void(QueuePair&)>& visit) const {
  for (size_t index = 0, left = qp_count_; left != 0; ++index) {
    if (!statistics.live_qps[index]) continue;
    visit(*(*queue_pairs_)[index]);
    --left;
  }
}

uint32_t Nic::add_xrc_target(const XrcTarget& target) {
  static_assert(limits::shared_receive_queues < qpns_per_slot);
  for (;;) {
    const uint32_t number = raw(qpn_at(slot_, next_srq_index_++));
    if (xrc_targets_.try_emplace(number, target).second) return number;
  }
}

const XrcTarget* Nic::find_xrc_target(XrcDomain domain, uint32_t srq_number) const {
  const auto found = xrc_targets_.find(srq_number);
  return found != xrc_targets_.end() && found->second.domain == domain ? &found->second : nullptr;
}

}  // namespace urnic::core
