// A receive queue, whether one QP owns it or many share it.
#pragma once

#include "adapter/core/descriptor_ring.hpp"
#include "adapter/core/events.hpp"
#include "adapter/core/key_cache.hpp"
#include "adapter/core/shard.hpp"
#include "adapter/core/tag_list.hpp"

namespace urnic::core {

class ReceiveQueue;

// A receive that has been taken from its queue.
struct RecvWqe {
  const ReceiveQueue* queue = nullptr;
  uint64_t position = 0;  // Among all that the queue has held.
  uint64_t wr_id = 0;
  uint64_t capacity = 0;
  uint32_t sge_count = 0;
  std::array<ibv_sge, limits::sges> sge_storage;

  std::span<const ibv_sge> sges() const { return {sge_storage.data(), sge_count}; }
};

class ReceiveQueue : public ShardMember {
 public:
  // The SGEs follow it in the queue.
  struct StoredWqe {
    uint64_t wr_id;
    uint32_t sge_count;
  };

  ReceiveQueue(const KeyTable& keys, Domain domain, EventSink& owner, uint32_t depth,
               uint32_t max_sges);

  Domain domain() const { return domain_; }
  uint32_t depth() const { return depth_; }
  uint32_t max_sges() const { return max_sges_; }
  uint32_t limit() const { return limit_; }
  uint32_t size() const { return static_cast<uint32_t>(tail_ - head_); }
  uint64_t next_position() const { return tail_; }

  void post(uint64_t wr_id, std::span<const ibv_sge> sges);
  // Moves the oldest receive into `receive`. Returns false if there is none.
  bool take(RecvWqe& receive);
  // The same for the oldest tagged buffer that matches.
  bool take_tagged(uint64_t tag, RecvWqe& receive);
  void clear() {
    head_ = tail_;
    publish_size();
  }
  template <typename Visit>
  void for_each(Visit visit) const {
    for (uint64_t position = head_; position != tail_; ++position) {
      const StoredWqe& wqe = ring_[position];
      visit(position, wqe.wr_id, std::span(room_behind<const ibv_sge>(wqe), wqe.sge_count));
    }
    if (tags == nullptr) return;
    for (const TaggedBuffer& buffer : tags->buffers())
      visit(buffer.position(), buffer.wr_id, std::span(buffer.sges));
  }
  void publish_size_to(uint32_t& gauge) { gauge_ = &gauge; }

  // The short path. peek_short() is the oldest receive, if it has one SGE and taking it raises no
  // event.
  inline bool post_short(uint64_t wr_id, const ibv_sge& sge);
  inline const StoredWqe* peek_short() const;
  inline void pop_short();
  KeyCache& lkeys() { return lkeys_; }

  // Raises IBV_EVENT_SRQ_LIMIT_REACHED once, when fewer than `limit` receives are left.
  void set_limit(uint32_t limit) { limit_ = limit; }
  void resize(uint32_t depth);

  TagList* tags = nullptr;  // Only a tag-matching SRQ has them. Set before it has QPs.

 private:
  void publish_size() const { *gauge_ = size(); }

  Domain domain_;
  KeyCache lkeys_;
  EventSink& owner_;
  uint32_t depth_;
  uint32_t max_sges_;
  uint32_t limit_ = 0;
  DescriptorRing<StoredWqe> ring_;
  uint64_t head_ = 0;
  uint64_t tail_ = 0;
  uint32_t unpublished_size_ = 0;
  uint32_t* gauge_ = &unpublished_size_;
};

}  // namespace urnic::core
