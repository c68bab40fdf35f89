// What --strict notes about each WQE that is in a queue. Without --strict the table stays empty.
#pragma once

#include <map>

#include "adapter/core/queue_pair.hpp"
#include "adapter/diagnostics/trace/call_sites.hpp"
#include "adapter/diagnostics/trace/stack_frames.hpp"

namespace urnic::explain {

struct PostNote {
  trace::CallSite site{};
  std::optional<uint32_t> checksum{};  // Of the send buffer, when the WQE was posted.
  trace::StackFrame frame{};           // The one that holds its buffer, if any.
};

class PostTable {
 public:
  // A queue, and a WQE's address or position in it.
  using WqeId = std::pair<uint64_t, uint64_t>;

  static WqeId id(const core::QueuePair& qp, const core::SendWqe& wqe) {
    return {address_of(&qp), address_of(&wqe)};
  }
  static WqeId id(const core::ReceiveQueue* queue, uint64_t position) {
    return {address_of(queue), position};
  }

  void set(WqeId wqe, const PostNote& note) { notes_[wqe] = note; }
  PostNote find(WqeId wqe) const {
    const auto found = notes_.find(wqe);
    return found != notes_.end() ? found->second : PostNote{};
  }
  void erase(WqeId wqe) { notes_.erase(wqe); }
  // `queue` is a QP or a receive queue.
  void erase_all(const void* queue) {
    notes_.erase(notes_.lower_bound({address_of(queue), 0}),
                 notes_.lower_bound({address_of(queue) + 1, 0}));
  }

 private:
  std::map<WqeId, PostNote> notes_;
};

}  // namespace urnic::explain
