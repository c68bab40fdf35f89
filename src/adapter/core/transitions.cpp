#include "adapter/core/transitions.hpp"

#include <algorithm>
#include <array>

#include "adapter/core/limits.hpp"
#include "base/error.hpp"
#include "base/identifiers.hpp"

namespace urnic::core {
namespace {

constexpr std::array<std::string_view, 7> state_names{"RESET", "INIT", "RTR", "RTS",
                                                      "SQD",   "SQE",  "ERR"};

// By bit of ibv_qp_attr_mask.
// clang-format off
constexpr std::array<std::string_view, 26> attribute_names{
    "STATE", "CUR_STATE", "EN_SQD_ASYNC_NOTIFY", "ACCESS_FLAGS", "PKEY_INDEX", "PORT", "QKEY",
    "AV", "PATH_MTU", "TIMEOUT", "RETRY_CNT", "RNR_RETRY", "RQ_PSN", "MAX_QP_RD_ATOMIC",
    "ALT_PATH", "MIN_RNR_TIMER", "SQ_PSN", "MAX_DEST_RD_ATOMIC", "PATH_MIG_STATE", "CAP",
    "DEST_QPN", "", "", "", "", "RATE_LIMIT"};
// clang-format on

struct Masks {
  int required = 0;
  int optional = 0;
};

// The attributes that only some kinds of QP have.
constexpr int of_connections = IBV_QP_ACCESS_FLAGS | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                               IBV_QP_RQ_PSN | IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE;
constexpr int of_requesters = IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
constexpr int of_responders = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;

int attributes_lacking(ibv_qp_type type) {
  switch (type) {
    case IBV_QPT_UD: return of_connections | of_requesters | of_responders | IBV_QP_TIMEOUT;
    case IBV_QPT_UC: return IBV_QP_QKEY | of_requesters | of_responders | IBV_QP_TIMEOUT;
    case IBV_QPT_XRC_SEND: return IBV_QP_QKEY | of_responders;
    case IBV_QPT_XRC_RECV: return IBV_QP_QKEY | of_requesters | IBV_QP_RATE_LIMIT;
    default: return IBV_QP_QKEY;
  }
}

struct Move {
  ibv_qp_state from;
  ibv_qp_state to;
  Masks masks;
};

constexpr int rights = IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS;
constexpr int initial = rights | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
constexpr int running = rights | IBV_QP_CUR_STATE | IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE |
                        IBV_QP_MIN_RNR_TIMER | IBV_QP_RATE_LIMIT;

constexpr std::array moves{
    Move{IBV_QPS_RESET, IBV_QPS_INIT, {initial, 0}},
    Move{IBV_QPS_INIT, IBV_QPS_INIT, {0, initial}},
    Move{IBV_QPS_INIT,
         IBV_QPS_RTR,
         {IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | of_responders,
          rights | IBV_QP_ALT_PATH | IBV_QP_PKEY_INDEX}},
    Move{IBV_QPS_RTR, IBV_QPS_RTS, {IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | of_requesters, running}},
    Move{IBV_QPS_RTS, IBV_QPS_RTS, {0, running}},
    Move{IBV_QPS_RTS, IBV_QPS_SQD, {0, IBV_QP_EN_SQD_ASYNC_NOTIFY}},
    Move{IBV_QPS_SQD, IBV_QPS_RTS, {0, running}},
    Move{IBV_QPS_SQD,
         IBV_QPS_SQD,
         {0, initial | (running & ~IBV_QP_CUR_STATE) | IBV_QP_AV | IBV_QP_TIMEOUT | of_requesters |
                 of_responders}},
    Move{IBV_QPS_SQE, IBV_QPS_RTS, {0, rights | IBV_QP_CUR_STATE}},
};

Masks masks_for(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to) {
  if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET)) return {};
  const auto* move = std::ranges::find_if(
      moves, [&](const Move& row) { return row.from == from && row.to == to; });
  if (move == moves.end()) {
    base::refuse(EINVAL, "a QP cannot go from {} to {}; it goes from RESET to INIT to RTR to RTS",
                 name_of(from), name_of(to));
  }
  const int lacking = attributes_lacking(type);
  // Linux lets either end of XRC be given the other end's attributes.
  const bool is_xrc = type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV;
  const int tolerated = is_xrc ? lacking & (of_requesters | of_responders) : 0;
  return {move->masks.required & ~lacking, (move->masks.optional & ~lacking) | tolerated};
}

std::string names_in(int mask) {
  std::string names;
  for (size_t bit = 0; bit < 32; ++bit) {
    if ((mask >> bit & 1) == 0) continue;
    if (!names.empty()) names += ", ";
    names += bit < attribute_names.size() && !attribute_names[bit].empty()
                 ? base::format("IBV_QP_{}", attribute_names[bit])
                 : base::format("bit {}", bit);
  }
  return names;
}

void check_values(const ibv_qp_attr& values, int mask, ibv_mtu port_mtu, const Profile& profile) {
  const auto at_most = [mask](int bit, std::string_view field, uint64_t value, uint64_t limit) {
    if ((mask & bit) != 0) base::require_at_most(field, value, limit);
  };
  at_most(IBV_QP_PKEY_INDEX, "pkey_index", values.pkey_index, 0);
  at_most(IBV_QP_TIMEOUT, "timeout", values.timeout, 31);
  at_most(IBV_QP_RETRY_CNT, "retry_cnt", values.retry_cnt, 7);
  at_most(IBV_QP_RNR_RETRY, "rnr_retry", values.rnr_retry, 7);
  at_most(IBV_QP_MIN_RNR_TIMER, "min_rnr_timer", values.min_rnr_timer, 31);
  at_most(IBV_QP_MAX_QP_RD_ATOMIC, "max_rd_atomic", values.max_rd_atomic,
          profile.max_qp_init_rd_atom);
  at_most(IBV_QP_MAX_DEST_RD_ATOMIC, "max_dest_rd_atomic", values.max_dest_rd_atomic,
          profile.max_qp_rd_atom);
  at_most(IBV_QP_DEST_QPN, "dest_qp_num", values.dest_qp_num, mask_24_bits);
  // Programs from before rate_limit have a shorter structure.
  if ((mask & IBV_QP_RATE_LIMIT) != 0) {
    profile.require(Feature::rate_limit);
    base::require_at_most("rate_limit", values.rate_limit, limits::rate_kbps);
  }
  if ((mask & IBV_QP_PORT) != 0 && values.port_num != 1) {
    base::refuse(EINVAL, "port_num is {}, but the only port is 1", values.port_num);
  }
  if ((mask & IBV_QP_PATH_MTU) != 0 &&
      (values.path_mtu < IBV_MTU_256 || values.path_mtu > port_mtu)) {
    base::refuse(EINVAL, "path_mtu is {}, but the port takes 1 (256 bytes) to {} ({} bytes)",
                 raw(values.path_mtu), raw(port_mtu), 128 << port_mtu);
  }
  if ((mask & IBV_QP_ALT_PATH) != 0 ||
      ((mask & IBV_QP_PATH_MIG_STATE) != 0 && values.path_mig_state != IBV_MIG_MIGRATED)) {
    base::refuse(EOPNOTSUPP, "urnic has one port, and no alternate paths");
  }
}

}  // namespace

std::string_view name_of(ibv_qp_state state) {
  return raw(state) < state_names.size() ? state_names[raw(state)] : "an unknown state";
}

void check_transition(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to,
                      const ibv_qp_attr& values, int mask, ibv_mtu port_mtu,
                      const Profile& profile) {
  if ((mask & IBV_QP_CUR_STATE) != 0 && values.cur_qp_state != from) {
    base::refuse(EINVAL, "cur_qp_state is {}, but the QP is in {}", name_of(values.cur_qp_state),
                 name_of(from));
  }
  const Masks masks = masks_for(type, from, to);
  if (const int missing = masks.required & ~mask; missing != 0) {
    base::refuse(EINVAL, "the move from {} to {} also needs {}", name_of(from), name_of(to),
                 names_in(missing));
  }
  if (const int surplus = mask & ~(masks.required | masks.optional | IBV_QP_STATE); surplus != 0) {
    base::refuse(EINVAL, "the move from {} to {} does not take {} on this kind of QP",
                 name_of(from), name_of(to), names_in(surplus));
  }
  try {
    check_values(values, mask, port_mtu, profile);
  } catch (const base::Error& error) {
    base::refuse(error.code(), "in the move from {} to {}, {}", name_of(from), name_of(to),
                 error.what());
  }
}

void copy_attributes(const ibv_qp_attr& from, int mask, ibv_qp_attr& to) {
  const auto copy = [&](int bit, auto field) {
    if ((mask & bit) != 0) to.*field = from.*field;
  };
  copy(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags);
  copy(IBV_QP_PORT, &ibv_qp_attr::port_num);
  copy(IBV_QP_QKEY, &ibv_qp_attr::qkey);
  copy(IBV_QP_AV, &ibv_qp_attr::ah_attr);
  copy(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu);
  copy(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout);
  copy(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt);
  copy(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry);
  copy(IBV_QP_RQ_PSN, &ibv_qp_attr::rq_psn);
  copy(IBV_QP_SQ_PSN, &ibv_qp_attr::sq_psn);
  copy(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic);
  copy(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic);
  copy(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer);
  copy(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num);
  to.rq_psn &= mask_24_bits;
  to.sq_psn &= mask_24_bits;
}

}  // namespace urnic::core
