// The checks `races` and `read-order`: two requests that touch the same bytes with nothing to order
// them. Programs also synchronise where we cannot see, so these report only what is certain.
#pragma once

#include <list>

#include "adapter/diagnostics/explain/explanation.hpp"
#include "adapter/diagnostics/explain/post_table.hpp"
#include "base/memory_map.hpp"

namespace urnic::strict {

class Races {
 public:
  explicit Races(core::Nic& nic) : nic_(nic) {}

  // Returns whether a READ or an atomic before it may still write to its buffer.
  bool on_staged(core::QueuePair& qp, core::SendWqe& wqe, trace::CallSite site);
  void on_succeeded(core::QueuePair& qp, const core::SendWqe& wqe);
  void on_poll();
  void on_completions_taken();
  void forget(const core::QueuePair& qp);

 private:
  struct Overtaker {
    Request request;
    std::vector<std::byte> payload;
  };

  // A READ or an atomic of which the program has seen no completion.
  struct Read {
    const core::QueuePair* qp;
    const core::SendWqe* slot;  // Null once it has succeeded.
    core::SendWqe wqe;
    ibv_sge target;  // Its first SGE.
    trace::CallSite site;
    bool is_fenced_off = false;  // A later request of its QP has a fence.
    std::vector<Overtaker> overtakers{};
  };

  // A WRITE or a READ that has been posted since the last poll.
  struct Posted {
    core::QueuePair* qp;
    core::SendWqe* slot;
    uint64_t position;
    trace::CallSite site;
    std::optional<uint32_t> checksum{};  // Of the start of a READ's buffer.

    // Then nothing that the program has learnt can have come from it.
    bool is_unsent() const { return position >= qp->sends().unstarted_position(); }
  };

  void check_read_order(core::QueuePair& qp, core::SendWqe& wqe, trace::CallSite site);
  bool check_buffer(const core::QueuePair& qp, const core::SendWqe& wqe, trace::CallSite site);
  void check_target(const Posted& later);
  std::optional<uint32_t> checksum_of_target(const Posted& read) const;
  void report(explain::Explanation explanation, Qpn qp, trace::CallSite later,
              trace::CallSite earlier) const;

  core::Nic& nic_;
  std::list<Read> reads_;
  std::vector<Posted> posted_;
};

inline base::Range range_of(const ibv_sge& sge) { return {sge.addr, sge.addr + sge.length}; }

}  // namespace urnic::strict
