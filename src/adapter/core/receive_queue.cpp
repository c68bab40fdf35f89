#include "adapter/core/receive_queue.hpp"

#include <cassert>

#include "base/error.hpp"

namespace urnic::core {

ReceiveQueue::ReceiveQueue(const KeyTable& keys, Domain domain, EventSink& owner, uint32_t depth,
                           uint32_t max_sges)
    : domain_(domain),
      lkeys_(keys, domain),
      owner_(owner),
      depth_(depth),
      max_sges_(max_sges),
      ring_(depth, max_sges * sizeof(ibv_sge)) {}

void ReceiveQueue::post(uint64_t wr_id, std::span<const ibv_sge> sges) {
  if (sges.size() > max_sges_) {
    base::refuse(EINVAL, "the receive has {} SGEs, but its queue was created for {}", sges.size(),
                 max_sges_);
  }
  if (size() == depth_)
    base::refuse(ENOMEM,
                 "the receive queue is full: it was created for {}, and none of them has been used",
                 depth_);
  StoredWqe& wqe = ring_[tail_++];
  wqe = {wr_id, static_cast<uint32_t>(sges.size())};
  auto* stored = room_behind<ibv_sge>(wqe);
  for (const ibv_sge& sge : sges) *stored++ = sge;
  publish_size();
}

bool ReceiveQueue::take(RecvWqe& receive) {
  if (size() == 0) return false;
  assert(size() <= depth_);
  receive.queue = this;
  receive.position = head_;
  StoredWqe& wqe = ring_[head_++];
  publish_size();
  receive.wr_id = wqe.wr_id;
  receive.sge_count = wqe.sge_count;
  receive.capacity = 0;
  for (uint32_t index = 0; index < wqe.sge_count; ++index) {
    receive.sge_storage[index] = room_behind<ibv_sge>(wqe)[index];
    receive.capacity += receive.sge_storage[index].length;
  }
  if (size() < limit_) {
    limit_ = 0;
    owner_.raise(IBV_EVENT_SRQ_LIMIT_REACHED);
  }
  return true;
}

bool ReceiveQueue::take_tagged(uint64_t tag, RecvWqe& receive) {
  const std::optional<TaggedBuffer> buffer = tags->take(tag);
  if (!buffer) return false;
  receive.queue = this;
  receive.position = buffer->position();
  receive.wr_id = buffer->wr_id;
  receive.capacity = receive.sge_count = 0;
  for (const ibv_sge& sge : buffer->sges) {
    receive.sge_storage[receive.sge_count++] = sge;
    receive.capacity += sge.length;
  }
  return true;
}

void ReceiveQueue::resize(uint32_t depth) {
  if (size() > depth) {
    base::refuse(EINVAL, "the SRQ holds {} receives, more than the new size of {}", size(), depth);
  }
  const size_t room_bytes = max_sges_ * sizeof(ibv_sge);
  DescriptorRing<StoredWqe> resized(depth, room_bytes);
  for (uint64_t position = head_; position != tail_; ++position) {
    std::memcpy(&resized[position], &ring_[position], sizeof(StoredWqe) + room_bytes);
  }
  ring_ = std::move(resized);
  depth_ = depth;
}

}  // namespace urnic::core
