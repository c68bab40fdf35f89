// Checks the ICRC of a captured datagram that holds one packet.
#pragma once

#include "tools/view/input/dissect.hpp"

namespace urnic::view {

// The datagram has been captured whole, and has room for a BTH and an ICRC.
bool has_right_icrc(const Datagram& datagram);

// Returns the UDP destination port under which the ICRC would be right, if there is one.
std::optional<uint16_t> port_in_icrc(const Datagram& datagram);

}  // namespace urnic::view
