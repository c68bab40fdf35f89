// What each ibv_wr_opcode means, and which services have it.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <string_view>

#include "base/request.hpp"

namespace urnic::verbs {

// Newer than Debian 12's header.
inline constexpr auto wr_flush = static_cast<ibv_wr_opcode>(14);

// The field may hold any number.
inline uint32_t opcode_number(const ibv_send_wr& request) {
  uint32_t code = 0;
  std::memcpy(&code, &request.opcode, sizeof code);
  return code;
}

struct WorkOpcode {
  // Each service has what those before it have.
  enum class Needs : uint8_t { datagrams, connection, reliability, unsupported };

  std::string_view name{};
  Needs needs = Needs::unsupported;
  uint64_t send_ops_flag = 0;
  Operation operation = Operation::send;
  Tag tag = Tag::none;

  constexpr bool works_on(ibv_qp_type type) const {
    if (type == IBV_QPT_UD) return needs <= Needs::datagrams;
    return type != IBV_QPT_XRC_RECV &&
           needs <= (type == IBV_QPT_UC ? Needs::connection : Needs::reliability);
  }
};

inline constexpr auto work_opcodes = [] {
  using enum WorkOpcode::Needs;
  using enum Operation;
  std::array<WorkOpcode, 16> table{};
  table[IBV_WR_SEND] = {"SEND", datagrams, IBV_QP_EX_WITH_SEND, send};
  table[IBV_WR_SEND_WITH_IMM] = {"SEND_WITH_IMM", datagrams, IBV_QP_EX_WITH_SEND_WITH_IMM, send,
                                 Tag::immediate};
  table[IBV_WR_SEND_WITH_INV] = {"SEND_WITH_INV", reliability, IBV_QP_EX_WITH_SEND_WITH_INV, send,
                                 Tag::invalidate};
  table[IBV_WR_RDMA_WRITE] = {"RDMA_WRITE", connection, IBV_QP_EX_WITH_RDMA_WRITE, write};
  table[IBV_WR_RDMA_WRITE_WITH_IMM] = {"RDMA_WRITE_WITH_IMM", connection,
                                       IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM, write, Tag::immediate};
  table[IBV_WR_RDMA_READ] = {"RDMA_READ", reliability, IBV_QP_EX_WITH_RDMA_READ, read};
  table[IBV_WR_ATOMIC_CMP_AND_SWP] = {"ATOMIC_CMP_AND_SWP", reliability,
                                      IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP, compare_swap};
  table[IBV_WR_ATOMIC_FETCH_AND_ADD] = {"ATOMIC_FETCH_AND_ADD", reliability,
                                        IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD, fetch_add};
  table[IBV_WR_ATOMIC_WRITE] = {"ATOMIC_WRITE", reliability, IBV_QP_EX_WITH_ATOMIC_WRITE,
                                atomic_write};
  table[wr_flush] = {"FLUSH", reliability, 1U << 11, flush};
  table[IBV_WR_LOCAL_INV] = {"LOCAL_INV", connection, IBV_QP_EX_WITH_LOCAL_INV};
  table[IBV_WR_BIND_MW] = {"BIND_MW", connection, IBV_QP_EX_WITH_BIND_MW};
  return table;
}();

}  // namespace urnic::verbs
