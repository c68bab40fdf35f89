// Makes the pretend hosts of `urnic run --hosts`.
//
// The holder is the first process of a PID namespace that all the hosts share. So when it ends,
// Linux ends every process on them, and their networks and mounts go with those.
#pragma once

#include "tools/cluster/cluster.hpp"

namespace urnic::cluster {

class Holder {
 public:
  // Afterwards this process has joined the run, and its children are in the new PID namespace.
  // `variables` are set for every process that comes onto a host.
  Holder(const base::Settings& settings, Variables variables, const std::string& urnic);
  Holder(const Holder&) = delete;
  // Returns once all is gone.
  ~Holder();

  const Cluster& cluster() const { return *cluster_; }

 private:
  pid_t pid_ = 0;
  std::optional<Cluster> cluster_;
};

}  // namespace urnic::cluster
