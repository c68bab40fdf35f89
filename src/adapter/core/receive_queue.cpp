#include "adapter/core/receive_queue.hpp"

#include "base/error.hpp"

namespace urnic::nic {

ReceiveQueue::ReceiveQueue(Domain domain, EventSink& owner, uint32_t depth, uint32_t max_sges)
    : domain_(domain),
      owner_(owner),
      depth_(depth),
      max_sges_(max_sges),
      ring_(depth, max_sges * sizeof(ibv_sge)) {}

void ReceiveQueue::post(uint64_t wr_id, std::span<const ibv_sge> sges, observe::CallSite site) {
  if (sges.size() > max_sges_) {
    base::refuse(EINVAL, "the receive has {} SGEs, but its queue was created for {}", sges.size(),
                 max_sges_);
  }
  if (size() == depth_)
    base::refuse(ENOMEM,
                 "the receive queue is full: it was created for {}, and none of them has been used",
                 depth_);
  Entry& entry = ring_[tail_++];
  entry = {wr_id, static_cast<uint32_t>(sges.size()), site};
  auto* stored = room_behind<ibv_sge>(entry);
  for (const ibv_sge& sge : sges) *stored++ = sge;
  show_size();
}

bool ReceiveQueue::take(Receive& receive) {
  if (size() == 0) return false;
  Entry& entry = ring_[head_++];
  show_size();
  receive.wr_id = entry.wr_id;
  receive.sge_count = entry.sge_count;
  receive.site = entry.site;
  receive.capacity = 0;
  for (uint32_t index = 0; index < entry.sge_count; ++index) {
    receive.sge_storage[index] = room_behind<ibv_sge>(entry)[index];
    receive.capacity += receive.sge_storage[index].length;
  }
  if (size() < limit_) {
    limit_ = 0;
    owner_.raise(IBV_EVENT_SRQ_LIMIT_REACHED);
  }
  return true;
}

void ReceiveQueue::resize(uint32_t depth) {
  if (size() > depth) {
    base::refuse(EINVAL, "the SRQ holds {} receives, more than the new size of {}", size(), depth);
  }
  const size_t room_bytes = max_sges_ * sizeof(ibv_sge);
  DescriptorRing<Entry> resized(depth, room_bytes);
  for (uint64_t position = head_; position != tail_; ++position) {
    std::memcpy(&resized[position], &ring_[position], sizeof(Entry) + room_bytes);
  }
  ring_ = std::move(resized);
  depth_ = depth;
}

}  // namespace urnic::nic
