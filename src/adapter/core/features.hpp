// The optional parts of an adapter, by the names that --without takes.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace urnic::core {

enum class Feature : uint8_t {
  srq,
  xrc,
  uc,
  ud,
  multicast,
  atomics,
  immediate,
  invalidate,
  atomic_write,
  flush,
  windows,
  odp,
  device_memory,
  null_region,
  rereg,
  parent_domains,
  resize,
  moderation,
  timestamps,
  rate_limit,
  extended_api,
  send_immediate,
  peer_to_peer,
  tag_matching,
  dma_buf,
  sharing,
  ece,
  rsockets,
};
// clang-format off
inline constexpr std::array<std::string_view, 28> feature_names{
    "srq", "xrc", "uc", "ud", "multicast", "atomics", "immediate", "invalidate", "atomic-write",
    "flush", "windows", "odp", "device-memory", "null-region", "rereg", "parent-domains",
    "resize", "moderation", "timestamps", "rate-limit", "extended-api", "send-immediate",
    "peer-to-peer", "tag-matching", "dma-buf", "sharing", "ece", "rsockets"};
// clang-format on

}  // namespace urnic::core
