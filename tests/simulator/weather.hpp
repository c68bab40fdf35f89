// A network that loses, repeats, delays, damages and marks packets, and falls apart for a while.
#pragma once

#include <set>

#include "simulator/world.hpp"

namespace urnic::sim {

class Weather {
 public:
  Weather(World& world, Rng& rng);

  // Cuts one host off, in one direction or both.
  void partition(Duration length);
  void calm_down() { is_calm_ = true; }

  // How many packets for this QP have been lost, repeated or held up.
  uint64_t harm_to(Qpn qpn) { return harm_[qpn]; }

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
  bool is_calm_ = false;
  std::multiset<Address> deaf_;
  std::multiset<Address> mute_;
  std::map<Qpn, uint64_t> harm_;
};

}  // namespace urnic::sim
