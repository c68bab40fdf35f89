// A process on one device of a fabric, as the tools see it.
#pragma once

#include "adapter/diagnostics/snapshot.hpp"
#include "fabric/shared_state.hpp"
#include "tools/cli/survey.hpp"

namespace urnic::cli {

class Member {
 public:
  // Asks each of the device's `count` processes for a snapshot.
  static std::vector<Member> ask_all(const HostDaemon& daemon, uint8_t device, uint32_t count,
                                     fabric::Inspection inspection);

  // Nothing if it is stopped, has exited, or has not answered by the deadline.
  std::optional<snapshot::Snapshot> await_snapshot(Time deadline) const;
  std::string name() const;

  Slot slot;
  fabric::SharedStateView state;

 private:
  Member(Slot slot, const base::Descriptor& file, fabric::Inspection inspection);

  fabric::Inspection inspection_;
  uint32_t old_version_;
};

// With '?' for what a terminal might act on.
std::string printable(std::string text);

}  // namespace urnic::cli
