// What the adapter offers to one process. Exactly this much works, and one more is refused.
#pragma once

#include "base/product.hpp"
#include "base/time.hpp"

namespace urnic::core::limits {

inline constexpr uint32_t queue_pairs = 32768;
inline constexpr uint32_t queue_depth = 32768;
inline constexpr uint32_t sges = 30;
inline constexpr uint32_t inline_bytes = 1024;
inline constexpr uint32_t completion_queues = 32768;
inline constexpr uint32_t completions = 1U << 22;
inline constexpr uint32_t regions = 262144;
inline constexpr uint32_t windows = 131072;
inline constexpr uint32_t domains = 65536;
inline constexpr uint32_t shared_receive_queues = 32768;
inline constexpr uint32_t address_handles = 65536;
inline constexpr uint32_t read_depth = 128;
inline constexpr uint32_t message_bytes = 1U << 31;
inline constexpr uint32_t mtu_bytes = 4096;
inline constexpr uint32_t multicast_groups = 128;
inline constexpr uint32_t members_per_group = 128;
inline constexpr uint32_t rate_kbps = link_bits_per_second / 1000;
inline constexpr uint64_t region_bytes = uint64_t{1} << 47;
inline constexpr uint64_t device_memory_bytes = 1U << 20;
inline constexpr uint32_t tags = 32768;
inline constexpr uint32_t rendezvous_header_bytes = 64;
// One copy holds a lock, so it is kept to a fraction of a millisecond.
inline constexpr uint32_t copy_bytes = 2 * 1024 * 1024;
// A local peer that takes no datagram for this long is stopped, and must not block those to others.
inline constexpr Duration datagram_pause = 1s;

}  // namespace urnic::core::limits
