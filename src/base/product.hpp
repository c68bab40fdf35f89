// The version, and the fixed properties of the device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace urnic {

inline constexpr std::string_view version = URNIC_VERSION;
inline constexpr std::string_view device_name = "urnic0";

// The speed is nominal. Clients choose devices by it, and rate limits need a ceiling.
inline constexpr uint64_t link_bits_per_second = 100'000'000'000;

// At most two entries are set. As on hardware, the rest read as zero.
inline constexpr size_t gid_table_length = 4;

}  // namespace urnic
