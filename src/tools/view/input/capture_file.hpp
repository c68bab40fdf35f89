// The frames in a pcap or a pcapng file. libpcap cannot do this job: it refuses a file whose
// interfaces differ in link type or snap length, which is what mergecap makes.
#pragma once

#include <functional>

#include "tools/view/input/input_file.hpp"
#include "tools/view/model/recording.hpp"

namespace urnic::view {

struct Frame {
  Instant time = 0;
  uint32_t link_type = 0;
  uint32_t interface = 0;
  size_t size = 0;   // On the link.
  ConstBytes front;  // What was captured of it.
};

bool is_capture(ConstBytes first_four_bytes);

// Returns what is wrong with the file's end, if anything.
std::optional<std::string> read_frames(Input& input, const std::function<void(const Frame&)>& take);

}  // namespace urnic::view
