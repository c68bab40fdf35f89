// Barriers and quiescence: a tally goes up a tree of all ranks, and a verdict comes down.
#pragma once

#include "zerocopy/protocols/core.hpp"

namespace urnic::zerocopy::detail {

// One kind's operations take their turns. A barrier is one round. Quiescence takes rounds, each
// joined only by idle ranks, until two in a row find the same messages sent and all received.
class Rounds {
 public:
  // Without `is_idle`, these are barriers.
  Rounds(Core& core, Type up, Type down, std::function<bool()> is_idle = nullptr);

  void enter(const OperationPtr& operation);
  // Returns whether it did anything.
  bool advance();

 private:
  struct Tally {
    uint64_t sent = 0;
    uint64_t received = 0;
    Rank failed = any_rank;
    uint32_t again = 0;
  };

  std::optional<Tally> gather() const;
  void decide(Tally tally);
  void release(const Tally& verdict);
  void on_up(Message& message, const Tally& tally);
  void on_down(Message& message, const Tally& verdict);
  void on_failure(Rank peer);

  Core& core_;
  Type up_;
  Type down_;
  std::function<bool()> is_idle_;
  Rank parent_;
  std::map<Rank, std::optional<Tally>> children_;
  std::deque<OperationPtr> entered_;
  bool reported_ = false;
  std::optional<Tally> previous_;
};

}  // namespace urnic::zerocopy::detail
