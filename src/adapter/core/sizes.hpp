// How far queues are rounded up. These are mlx5's sizes, on which programs rely without knowing it.
#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <bit>

#include "base/bytes.hpp"

namespace urnic::core {

// A send WQE is made of 64-byte blocks, and its queue has a power of two of those.
constexpr ibv_qp_cap rounded_up(ibv_qp_cap asked, ibv_qp_type type) {
  constexpr uint64_t block_bytes = 64;
  constexpr uint64_t inline_header_bytes = 4;
  const uint64_t control_bytes = type == IBV_QPT_UD ? 64 : 192;
  const uint32_t send_sges = std::max(asked.max_send_sge, 1U);
  const uint64_t data_bytes =
      round_up(std::max(send_sges * sizeof(ibv_sge), inline_header_bytes + asked.max_inline_data),
               block_bytes);
  const uint64_t wqe_bytes = control_bytes + data_bytes;
  return {.max_send_wr =
              static_cast<uint32_t>(std::bit_ceil(asked.max_send_wr * wqe_bytes) / wqe_bytes),
          .max_recv_wr = asked.max_recv_wr == 0 ? 0 : std::bit_ceil(asked.max_recv_wr),
          .max_send_sge = send_sges,
          .max_recv_sge = std::bit_ceil(asked.max_recv_sge),
          .max_inline_data = static_cast<uint32_t>(data_bytes - inline_header_bytes)};
}

// A CQ, an SRQ and an SRQ's list of SGEs each have a power of two of entries, less one reserved.
constexpr uint32_t rounded_up(uint32_t entries) { return std::bit_ceil(entries + 1) - 1; }

}  // namespace urnic::core
