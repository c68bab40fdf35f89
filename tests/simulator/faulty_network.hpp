// A network that loses, repeats, delays, damages and marks packets, and is partitioned at times.
#pragma once

#include <set>

#include "simulator/world.hpp"

namespace urnic::sim {

class FaultyNetwork {
 public:
  FaultyNetwork(World& world, Rng& rng);

  // Cuts one host off, in one direction or both.
  void partition(Duration length);
  void stop_faults() { is_reliable_ = true; }

  // How many packets for this QP have been lost, repeated or held up.
  uint64_t faults_on(Qpn qpn) { return faults_[qpn]; }

 private:
  void carry(Frame frame);
  void deliver_late(Frame frame);

  World& world_;
  Rng& rng_;
  Duration latency_;
  Duration longest_delay_;
  double loss_;
  double duplication_;
  double lateness_;
  double corruption_;
  double marking_;
  bool is_reliable_ = false;
  std::multiset<Address> cut_inbound_;
  std::multiset<Address> cut_outbound_;
  std::map<Qpn, uint64_t> faults_;
};

}  // namespace urnic::sim
