// The names that verbs.h gives to statuses, without their prefix, and what they mean in words.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <string_view>

namespace urnic::nic {

// By ibv_wc_status, as far as any adapter's QPs report them.
inline constexpr std::array<std::string_view, IBV_WC_GENERAL_ERR + 1> status_names{
    "SUCCESS",          "LOC_LEN_ERR",       "LOC_QP_OP_ERR",     "LOC_EEC_OP_ERR",
    "LOC_PROT_ERR",     "WR_FLUSH_ERR",      "MW_BIND_ERR",       "BAD_RESP_ERR",
    "LOC_ACCESS_ERR",   "REM_INV_REQ_ERR",   "REM_ACCESS_ERR",    "REM_OP_ERR",
    "RETRY_EXC_ERR",    "RNR_RETRY_EXC_ERR", "LOC_RDD_VIOL_ERR",  "REM_INV_RD_REQ_ERR",
    "REM_ABORT_ERR",    "INV_EECN_ERR",      "INV_EEC_STATE_ERR", "FATAL_ERR",
    "RESP_TIMEOUT_ERR", "GENERAL_ERR"};

}  // namespace urnic::nic
