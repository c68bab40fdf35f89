// Barriers and quiescence detection: counts are reduced up a tree, and the outcome is sent down.
#pragma once

#include "zerocopy/protocols/core.hpp"

namespace urnic::zerocopy::detail {

// Operations complete in order. A barrier is one round. Quiescence repeats rounds, which only idle
// ranks join, until two in a row count the same messages sent and all of them received.
class Rounds {
 public:
  // Without `is_idle`, the operations are barriers.
  Rounds(Core& core, Type up, Type down, std::function<bool()> is_idle = nullptr);

  void enter(const OperationPtr& operation);
  // Returns whether it did anything.
  bool advance();

 private:
  struct Counts {
    uint64_t sent = 0;
    uint64_t received = 0;
    Rank failed = any_rank;
    uint32_t again = 0;
  };

  std::optional<Counts> gather() const;
  void decide(Counts counts);
  void release(const Counts& outcome);
  void on_up(Message& message, const Counts& counts);
  void on_down(Message& message, const Counts& outcome);
  void on_failure(Rank peer);

  Core& core_;
  Type up_;
  Type down_;
  std::function<bool()> is_idle_;
  Rank parent_;
  std::map<Rank, std::optional<Counts>> children_;
  std::deque<OperationPtr> entered_;
  bool reported_ = false;
  std::optional<Counts> previous_;
};

}  // namespace urnic::zerocopy::detail
