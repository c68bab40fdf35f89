// Which attributes each move of the QP state machine needs and allows, as Linux has them.
#pragma once

#include <infiniband/verbs.h>

#include <string_view>

#include "adapter/core/profile.hpp"

namespace urnic::core {

std::string_view name_of(ibv_qp_state state);

// Refuses an illegal move, a missing or surplus attribute, or a bad value, by name.
void check_transition(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to,
                      const ibv_qp_attr& values, int mask, ibv_mtu port_mtu,
                      const Profile& profile);

// Copies the attributes in `mask`, cut to their widths.
void copy_attributes(const ibv_qp_attr& from, int mask, ibv_qp_attr& to);

}  // namespace urnic::core
