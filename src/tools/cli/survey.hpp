// Asks the daemons about a fabric's devices: those of this host, or of every pretend host.
#pragma once

#include <functional>

#include "fabric/client.hpp"
#include "tools/cluster/cluster.hpp"

namespace urnic::cli {

// The daemon of the host that this process is on. It is never started.
class HostDaemon {
 public:
  explicit HostDaemon(const base::Settings& settings);

  // Returns nothing if there is no daemon.
  std::optional<fabric::Answer> call(const fabric::Call& call) const;
  // The counts of each device, for one run or with 0 for all.
  std::vector<fabric::Reply> count(uint64_t run) const;

 private:
  base::Descriptor connection_;
};

// The names that programs have given the device of a count.
std::vector<std::string> names_in(const fabric::Reply& count);

class Survey {
 public:
  // If there are pretend hosts, this process joins their run.
  Survey();

  const base::Settings& settings() const { return settings_; }
  // `host` is empty unless it is a pretend one.
  void for_each_host(
      const std::function<void(const std::string& host, const HostDaemon&)>& visit) const;

 private:
  base::Settings settings_;
  std::optional<cluster::Cluster> cluster_;
};

// Of all hosts and devices, and of processes that have exited too.
struct RunTotals {
  core::Totals totals{};
  uint32_t processes = 0;
};
RunTotals count_run(const base::Settings& settings);

}  // namespace urnic::cli
