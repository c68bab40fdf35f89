// Publishes a snapshot of the process when `urnic why` or `urnic stats` asks for one. Until then it
// costs nothing.
#pragma once

#include <set>

#include "adapter/diagnostics/snapshot.hpp"
#include "adapter/diagnostics/strict/auditor.hpp"
#include "fabric/membership.hpp"

namespace urnic::runtime {

// An object of the C ABIs that a program may wait on.
class Inspected {
 public:
  virtual void describe(snapshot::Snapshot& snapshot) const = 0;
  // While it is watched, each poll must take the general path.
  virtual void set_watched(bool /*is_watched*/) {}

 protected:
  ~Inspected() = default;
};

class Inspector {
 public:
  // `auditor` may be null.
  Inspector(const base::Settings& settings, core::Nic& nic, fabric::Membership& membership,
            const strict::Auditor* auditor);

  std::set<Inspected*> subjects;

  // The short path keeps no record of who polls what. So polls are watched for a moment.
  bool is_watching() const { return watch_.running(); }
  void note_poll(const core::CompletionQueue& cq);

  // The calling thread is about to wait in a call that destroys, for the reason in `detail`. An
  // empty one ends that.
  static void note_destroy_wait(std::string detail);

 private:
  struct Poller {
    Duration cpu_time;  // At its first poll, and once the watch is over, since then.
    trace::CallSite site;
    uint64_t polls = 0;
    std::set<uint64_t> cqs{};
  };

  void inspect(fabric::Inspection inspection);
  void finish_watching();
  uint64_t progress() const;
  snapshot::Qp describe(const core::QueuePair& qp) const;
  void add_verbs_waits(snapshot::Thread& thread) const;
  void publish(fabric::Inspection inspection, snapshot::Snapshot snapshot) const;

  const base::Settings& settings_;
  core::Nic& nic_;
  fabric::SharedState& shared_state_;
  const strict::Auditor* auditor_;
  base::Timer watch_;
  uint64_t progress_before_ = 0;
  std::map<pid_t, Poller> pollers_;
};

// Empty for an unknown site.
std::string site_text(trace::CallSite site);

}  // namespace urnic::runtime
