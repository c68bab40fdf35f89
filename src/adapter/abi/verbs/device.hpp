// The devices that a program can open.
#pragma once

#include <infiniband/verbs.h>

#include <vector>

namespace urnic::verbs {

// This OUI is locally administered and no vendor's, because clients change their behaviour by
// vendor.
inline constexpr uint32_t vendor_id = 0x027572;

// These need the adapter's lock.

// The indexes of the devices that have not been removed.
std::vector<uint8_t> present_devices();
ibv_context* open_device(uint8_t index);

}  // namespace urnic::verbs
