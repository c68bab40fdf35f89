// The version, and the fixed properties of the device.
#pragma once

#include <cstdint>
#include <string_view>

namespace urnic {

inline constexpr std::string_view version = URNIC_VERSION;

// The speed is nominal. Clients choose devices by it, and rate limits need a ceiling.
inline constexpr uint64_t link_bits_per_second = 100'000'000'000;

// The physical state of a port: LinkUp or Disabled.
constexpr uint8_t physical_state(bool is_up) { return is_up ? 5 : 3; }

// The devices sit on a PCI bus of their own, in a domain that machines do not have.
inline constexpr std::string_view pci_bus = "7572:00";

}  // namespace urnic
