// Something that two hosts do with each other during a run, with the model that judges it.
#pragma once

#include "simulator/faulty_network.hpp"

namespace urnic::sim {

class Activity {
 public:
  virtual ~Activity() = default;

  // Does one thing that a correct program might do.
  virtual void act() = 0;
  // Does one thing that can make requests fail, such as deregistering memory.
  virtual void disturb() {}
  // Throws a Violation if what has happened is wrong. Returns whether all that was begun has ended.
  virtual bool observe() = 0;

  // On a reliable and empty network: starts work in which nothing may fail, and then checks it.
  virtual void begin_last_round() = 0;
  virtual void check_last_round() = 0;

  virtual uint64_t successes() const = 0;
};

struct Setting {
  Rng& rng;
  FaultyNetwork& network;
  Host& first;
  Host& second;
};

std::unique_ptr<Activity> reliable_connection(const Setting& setting);
std::unique_ptr<Activity> unreliable_flow(const Setting& setting, ibv_qp_type type);
// Only one may listen on a host.
std::unique_ptr<Activity> handshakes(const Setting& setting);

struct Tally {
  uint64_t events = 0;  // Packets, or switches between threads.
  uint64_t successes = 0;
};

// Runs all that `seed` stands for. Throws a Violation.
Tally run_seed(uint64_t seed);
Tally run_iwarp_seed(uint64_t seed);
Tally run_direct_seed(uint64_t seed);

}  // namespace urnic::sim
