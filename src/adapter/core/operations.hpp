// What verbs says about each operation: its name, its completion, and the rights that it needs.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <string_view>

#include "base/request.hpp"

namespace urnic::core {

// Newer than Debian 12's header.
inline constexpr auto wc_flush = static_cast<ibv_wc_opcode>(8);

struct OperationRow {
  std::string_view name;
  ibv_wc_opcode wc_opcode;
  uint32_t local_rights;
  uint32_t remote_rights;  // Of the responder's QP, and of the rkey.
  bool is_one_word;
};

inline constexpr std::array<OperationRow, operation_count> operation_table{{
    {"SEND", IBV_WC_SEND, 0, 0, false},
    {"RDMA WRITE", IBV_WC_RDMA_WRITE, 0, IBV_ACCESS_REMOTE_WRITE, false},
    {"RDMA READ", IBV_WC_RDMA_READ, IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_REMOTE_READ, false},
    {"COMPARE SWAP", IBV_WC_COMP_SWAP, IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_REMOTE_ATOMIC, true},
    {"FETCH ADD", IBV_WC_FETCH_ADD, IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_REMOTE_ATOMIC, true},
    {"ATOMIC WRITE", IBV_WC_ATOMIC_WRITE, 0, IBV_ACCESS_REMOTE_WRITE, true},
    {"FLUSH", wc_flush, 0, 0, false},
}};

constexpr const OperationRow& row_of(Operation operation) {
  return operation_table[raw(operation)];
}

// The length of a FLUSH is that of its range, and no data moves.
constexpr uint32_t data_bytes_of(const Request& request) {
  return request.operation == Operation::flush ? 0 : request.length;
}

constexpr bool consumes_receive(const Request& request) {
  return request.operation == Operation::send || request.tag_kind == Tag::immediate;
}

// Whether a QP with these qp_access_flags lets its peer do `operation`.
constexpr bool qp_permits(uint32_t access_flags, Operation operation) {
  return (row_of(operation).remote_rights & ~access_flags) == 0;
}

}  // namespace urnic::core
