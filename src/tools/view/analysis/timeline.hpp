// Puts the packets of captures in the order in which they were sent, whatever their clocks did.
#pragma once

#include "tools/view/analysis/sighting.hpp"

namespace urnic::view {

// Corrects the times of one file, so that they never go back at a capture point.
class SteadyClock {
 public:
  Timestamp correct(Timestamp time, uint8_t capture_point);
  // For a frame that has no order to keep.
  Timestamp without_steps(Timestamp time) const { return clamp_time(time + offset_); }
  uint64_t steps_back() const { return steps_back_; }

 private:
  struct Latest {
    Timestamp stated = 0;
    Timestamp corrected = 0;
  };

  std::array<Latest, UINT8_MAX + 1> latest_{};
  Timestamp latest_anywhere_ = 0;
  Timestamp offset_ = 0;
  uint64_t steps_back_ = 0;
};

// Where a file's order and its times disagree, this keeps the one that the PSNs agree with more.
// Returns whether it sorted the file by its stated times.
bool settle_order(Sightings& file);

// Merges a file into those before it. Returns by how much it moved the file's times.
Timestamp merge_file(Sightings& all, Sightings file);

}  // namespace urnic::view
