// Where verbs behaves differently on iWARP and RoCE. The rest of the core reads this table.
#pragma once

#include "adapter/core/failure.hpp"
#include "adapter/core/features.hpp"
#include "base/identifiers.hpp"

namespace urnic::core {

struct TransportRules {
  std::string_view name;
  ibv_node_type node_type;
  ibv_transport_type transport_type;
  ibv_gid_type gid_type;
  // A QP leaves INIT only through the connection manager, and both ends are ready by the time that
  // either may send.
  bool cm_moves_qps;
  // The rights that a READ's target needs besides local write.
  uint32_t read_target_rights;
  // The failure when a message finds no receive.
  Failure empty_receive_queue;
  std::span<const Feature> missing_features;
  // Whether its processes need the daemon's UDP port, and QP1 behind it.
  bool uses_udp_port = false;
};

inline constexpr std::array missing_on_iwarp{Feature::uc,
                                             Feature::ud,
                                             Feature::xrc,
                                             Feature::atomic_write,
                                             Feature::flush,
                                             Feature::rate_limit,
                                             Feature::send_immediate,
                                             Feature::tag_matching,
                                             Feature::ece};

inline constexpr std::array<TransportRules, 2> transport_rules{{
    {"RoCE",
     IBV_NODE_CA,
     IBV_TRANSPORT_IB,
     IBV_GID_TYPE_ROCE_V2,
     false,
     0,
     Failure::no_receive,
     {},
     true},
    {"iWARP", IBV_NODE_RNIC, IBV_TRANSPORT_IWARP, IBV_GID_TYPE_IB, true, IBV_ACCESS_REMOTE_WRITE,
     Failure::unexpected_send, missing_on_iwarp},
}};

constexpr const TransportRules& rules_of(Transport transport) {
  return transport_rules[raw(transport)];
}

}  // namespace urnic::core
