// Verbs' names for its own constants. Programs and their tests compare these texts.
#include <infiniband/verbs.h>

#include "adapter/abi/verbs/call.hpp"
#include "adapter/core/names.hpp"

namespace {

template <size_t Count>
const char* name_at(const std::array<const char*, Count>& names, int64_t index) {
  return index >= 0 && index < int64_t{Count} ? names[static_cast<size_t>(index)] : "unknown";
}

struct Rate {
  int code;
  int multiple;  // Of 2.5 Gbit/s, or -1.
  int mbps;
};

constexpr std::array<Rate, 23> rates{{
    {2, 1, 2500},      {3, 4, 10000},     {4, 12, 30000},     {5, 2, 5000},     {6, 8, 20000},
    {7, 16, 40000},    {8, 24, 60000},    {9, 32, 80000},     {10, 48, 120000}, {11, -1, 14062},
    {12, -1, 56250},   {13, -1, 112500},  {14, -1, 168750},   {15, -1, 25781},  {16, -1, 103125},
    {17, -1, 206250},  {18, -1, 309375},  {19, 11, 28125},    {20, 20, 53125},  {21, 160, 425000},
    {22, 240, 637500}, {23, 320, 850000}, {24, 480, 1275000},
}};

int convert(int value, int Rate::*from, int Rate::*to, int otherwise) {
  const auto* rate = std::ranges::find(rates, value, from);
  return value > 0 && rate != rates.end() ? rate->*to : otherwise;
}

}  // namespace

URNIC_EXPORT const char* ibv_wc_status_str(ibv_wc_status status) {
  return name_at(urnic::core::status_words, status);
}

URNIC_EXPORT const char* ibv_event_type_str(ibv_event_type event) {
  // clang-format off
  static constexpr std::array names{
      "CQ error", "local work queue catastrophic error",
      "invalid request local work queue error", "local access violation work queue error",
      "communication established", "send queue drained", "path migrated",
      "path migration request error", "local catastrophic error", "port active", "port error",
      "LID change", "P_Key change", "SM change", "SRQ catastrophic error", "SRQ limit reached",
      "last WQE reached", "client reregistration", "GID table change", "WQ fatal"};
  // clang-format on
  return name_at(names, event);
}

URNIC_EXPORT const char* ibv_wr_opcode_str(ibv_wr_opcode opcode) {
  // clang-format off
  static constexpr std::array names{
      "rdma-write", "rdma-write-with-imm", "send", "send-with-imm", "rdma-read",
      "atomic-cmp-and-swp", "atomic-fetch-and-add", "local-inv", "bind-mw", "send-with-inv", "tso",
      "driver1", "unknown", "unknown", "flush", "atomic-write"};
  // clang-format on
  return name_at(names, opcode);
}

URNIC_EXPORT const char* ibv_port_state_str(ibv_port_state state) {
  static constexpr std::array names{"no state change (NOP)", "down", "init", "armed", "active",
                                    "active defer"};
  return name_at(names, state);
}

URNIC_EXPORT const char* ibv_node_type_str(ibv_node_type type) {
  static constexpr std::array names{"InfiniBand channel adapter",
                                    "InfiniBand switch",
                                    "InfiniBand router",
                                    "iWARP NIC",
                                    "usNIC",
                                    "usNIC UDP",
                                    "unspecified"};
  return name_at(names, type - IBV_NODE_CA);
}

URNIC_EXPORT int ibv_rate_to_mult(ibv_rate rate) {
  return convert(rate, &Rate::code, &Rate::multiple, -1);
}

URNIC_EXPORT int ibv_rate_to_mbps(ibv_rate rate) {
  return convert(rate, &Rate::code, &Rate::mbps, -1);
}

URNIC_EXPORT ibv_rate mult_to_ibv_rate(int multiple) {
  return static_cast<ibv_rate>(convert(multiple, &Rate::multiple, &Rate::code, IBV_RATE_MAX));
}

URNIC_EXPORT ibv_rate mbps_to_ibv_rate(int mbps) {
  return static_cast<ibv_rate>(convert(mbps, &Rate::mbps, &Rate::code, IBV_RATE_MAX));
}
