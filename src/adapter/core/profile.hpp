// The limits, features and checks of this process's adapter, after --like, --limit, --without and
// --strict.
#pragma once

#include <bitset>

#include "adapter/core/limits.hpp"
#include "adapter/core/sizes.hpp"
#include "adapter/core/transport_rules.hpp"
#include "base/request.hpp"
#include "base/settings.hpp"

namespace urnic::core {

// X(name as in the device's and the port's attributes, the most that urnic has)
#define URNIC_LIMITS(X)                             \
  X(max_qp, limits::queue_pairs)                    \
  X(max_qp_wr, limits::queue_depth)                 \
  X(max_sge, limits::sges)                          \
  X(max_sge_rd, limits::sges)                       \
  X(max_inline_data, limits::inline_bytes)          \
  X(max_qp_rd_atom, limits::read_depth)             \
  X(max_qp_init_rd_atom, limits::read_depth)        \
  X(max_cq, limits::completion_queues)              \
  X(max_cqe, limits::completions)                   \
  X(max_mr, limits::regions)                        \
  X(max_mr_size, limits::region_bytes)              \
  X(max_mw, limits::windows)                        \
  X(max_pd, limits::domains)                        \
  X(max_srq, limits::shared_receive_queues)         \
  X(max_srq_wr, limits::queue_depth)                \
  X(max_srq_sge, limits::sges)                      \
  X(max_ah, limits::address_handles)                \
  X(max_mcast_grp, limits::multicast_groups)        \
  X(max_mcast_qp_attach, limits::members_per_group) \
  X(max_dm_size, limits::device_memory_bytes)       \
  X(max_msg_sz, limits::message_bytes)              \
  X(max_mtu, limits::mtu_bytes)

// What --strict does. docs/strict.md describes each.
enum class Check : uint8_t {
  keys,
  send_buffers,
  send_slots,
  completion_fields,
  sizes,
  wake_ups,
  receive_buffers,
  read_order,
  lifetimes,
  memlock,
  timeouts,
  first_send,
  addresses,
  stalls,
  stale_memory,
  races,
  schedules,
  resources,
};
inline constexpr std::array<std::string_view, 18> check_names{
    "keys",      "send-buffers", "send-slots",      "completion-fields",
    "sizes",     "wake-ups",     "receive-buffers", "read-order",
    "lifetimes", "memlock",      "timeouts",        "first-send",
    "addresses", "stalls",       "stale-memory",    "races",
    "schedules", "resources"};

class Profile {
 public:
  Profile() = default;
  // Refuses an unknown name, and a limit above urnic's own.
  explicit Profile(const base::Settings& settings);

#define URNIC_MEMBER(name, most) uint64_t name = most;
  URNIC_LIMITS(URNIC_MEMBER)
#undef URNIC_MEMBER

  const TransportRules& rules() const { return *rules_; }

  bool has(Feature feature) const { return !missing_[raw(feature)]; }
  // Refuses with EOPNOTSUPP.
  void require(Feature feature) const;
  // The feature that `request` needs and the adapter lacks, if any.
  std::optional<Feature> lacks(const Request& request) const {
    return missing_.none() ? std::nullopt : find_lack(request);
  }

  bool checks(Check check) const { return checks_[raw(check)]; }
  // The entries that a CQ or an SRQ gets, which are at most `limit`.
  uint32_t grant(uint32_t entries, uint64_t limit) const {
    return checks(Check::sizes) ? entries
                                : std::min(rounded_up(entries), static_cast<uint32_t>(limit));
  }
  bool is_strict() const { return checks_.any(); }
  bool shuffles() const { return shuffles_; }

 private:
  void lower(std::string_view item);
  void remove_dependants();
  std::optional<Feature> find_lack(const Request& request) const;

  const TransportRules* rules_ = &rules_of(Transport::roce);
  std::bitset<feature_names.size()> missing_;
  std::bitset<check_names.size()> checks_;
  base::Model model_ = base::Model::urnic;
  bool shuffles_ = false;
};

}  // namespace urnic::core
