// Decides whether a ring's reader evicts what it has read from the caches.
//
// The writer can overwrite a line only after the reader's core has given its copy up. Between cores
// that are far apart, that makes a stream up to six times slower than one through evicted lines.
// Between close ones eviction is the slower, and a virtual machine's cores move. So the reader
// times its laps of the ring, and now and then tries the other way.
#pragma once

#include <algorithm>
#include <utility>

#include "base/time.hpp"

namespace urnic::direct {

class EvictionTuner {
 public:
  explicit EvictionTuner(bool can_evict) : next_trial_(can_evict ? Time{} : never) {}

  bool evicts() const { return evicts_; }
  // How long a lap takes outside a trial, or 0 before that is known.
  Duration pace() const { return pace_; }

  void end_lap(Time now) {
    const Duration lap = now - std::exchange(lap_began_, now);
    // Of two laps the quicker counts, because either may have lost its core for a while.
    const Duration pace = std::min(lap, std::exchange(previous_lap_, lap));
    if (++laps_ < laps_to_judge) return;
    if (is_trial_) {
      return end_trial(now, pace);
    }
    pace_ = pace;
    is_trial_ = now >= next_trial_;
    if (is_trial_) change();
  }

 private:
  // The first lap after a change still meets the lines as the one before left them.
  static constexpr uint64_t laps_to_judge = 3;
  // A trial that fails takes about one part in so many of the time.
  static constexpr int time_between_trials = 32;

  void change() {
    evicts_ = !evicts_;
    laps_ = 0;
  }
  void end_trial(Time now, Duration pace) {
    const auto [evicting, keeping] = evicts_ ? std::pair(pace, pace_) : std::pair(pace_, pace);
    // Where the program sets the pace, the two are alike and eviction only costs time.
    const bool eviction_pays = evicting < keeping - keeping / 8;
    if (eviction_pays != evicts_) change();
    pace_ = std::min(pace_, pace);
    is_trial_ = false;
    next_trial_ = now + std::min(pace, max_pace) * laps_to_judge * time_between_trials;
  }

  // A slower lap has waited for the program, and says nothing of what a trial costs.
  static constexpr Duration max_pace = 500us;

  Time lap_began_{};
  Time next_trial_;
  Duration previous_lap_{};
  Duration pace_{};
  uint64_t laps_ = 0;  // Since the last change.
  bool evicts_ = false;
  bool is_trial_ = false;
};

}  // namespace urnic::direct
