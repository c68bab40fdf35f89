// Whom to tell when ring messages have been consumed or answered. Whole requests that follow each
// other from one QP share an entry, so the usual request stores nothing here.
#pragma once

#include "adapter/transport/direct/engine/ring.hpp"

namespace urnic::direct {

class Requester;

struct Pending {
  Requester* requester;
  uint32_t offset;
  bool ends_request;
};

class PendingRuns {
 public:
  struct Run {
    uint64_t end;
    Pending pending;
  };

  // The other runs are not touched, so they cost no memory until they are used.
  PendingRuns() { runs_[0] = {UINT64_MAX, {nullptr, 0, true}}; }
  // These two describe the message at `position`, which follows all that were described before.
  [[gnu::always_inline]] void add_whole(uint64_t position, Requester* requester) {
    if (requester != open_) [[unlikely]]
      add(position, {requester, 0, true});
  }
  [[gnu::noinline]] void add(uint64_t position, const Pending& pending) {
    assert(last_ - first_ + 1 < runs_.size());
    at(last_).end = position;
    at(++last_) = {UINT64_MAX, pending};
    open_ =
        pending.offset == 0 && pending.ends_request ? static_cast<void*>(pending.requester) : this;
  }

  // The run of a message. Earlier runs are dropped.
  const Run& run_of(uint64_t position) {
    while (at(first_).end <= position) ++first_;
    return at(first_);
  }

  void forget(const Requester& requester) {
    for (uint32_t index = first_; index != last_ + 1; ++index) {
      if (at(index).pending.requester == &requester) at(index).pending.requester = nullptr;
    }
    if (open_ == &requester) open_ = nullptr;
  }

 private:
  Run& at(uint32_t index) { return runs_[index % runs_.size()]; }

  const void* open_ = nullptr;  // The requester whose whole requests join the last run, or `this`.
  uint32_t first_ = 0;
  uint32_t last_ = 0;
  // One for each line, one that has ended since run_of() was called, and up to a power of two.
  std::array<Run, 2 * ring_lines> runs_;
};

}  // namespace urnic::direct
