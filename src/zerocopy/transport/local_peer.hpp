// Copies that need no adapter: within this process, and out of another process of this host.
#pragma once

#include "zerocopy/base/wire.hpp"

namespace urnic::zerocopy::detail {

// Fills in the host, the process and the pid of the caller.
void add_identity(RankInfo& info);

// Returns whether cross-memory attach can read the peer's cookie, which also verifies its pid.
bool can_attach(const RankInfo& info);

// Reads by cross-memory attach. There is no write: a put in host mode is reversed into a read.
Status fetch_from_process(const RankInfo& info, const Grant& grant, Bytes into,
                          const Extents& extents);

// Exposes memory to the other nodes of this process, which name it by its id.
class LocalExposure {
 public:
  LocalExposure(uint64_t id, Bytes memory);
  LocalExposure(const LocalExposure&) = delete;
  // Waits for copies in progress.
  ~LocalExposure();

  static Status copy(Direction direction, uint64_t id, Bytes local, const Extents& extents);

 private:
  uint64_t id_;
};

}  // namespace urnic::zerocopy::detail
