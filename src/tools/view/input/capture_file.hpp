// Reads the frames of a pcap, pcapng or ERF file. libpcap cannot do this job: it refuses a file
// whose interfaces differ in link type or snap length, which is what mergecap makes.
#pragma once

#include <functional>

#include "tools/view/input/input_file.hpp"
#include "tools/view/model/recording.hpp"

namespace urnic::view {

inline constexpr uint32_t erf_link_type = 197;
inline constexpr size_t erf_header_bytes = 16;

struct Frame {
  Timestamp time = 0;
  uint32_t link_type = 0;
  uint32_t interface = 0;
  size_t size = 0;   // The length on the link.
  ConstBytes front;  // The captured bytes.
};

bool is_capture(InputFile& input);

// Returns what is wrong with the file's end, if anything.
std::optional<std::string> read_frames(InputFile& input,
                                       const std::function<void(const Frame&)>& handle);

}  // namespace urnic::view
