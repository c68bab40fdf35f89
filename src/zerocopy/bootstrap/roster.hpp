// Who is in the job, and how processes find that out.
#pragma once

#include "zerocopy/base/wire.hpp"
#include "zerocopy/bootstrap/address.hpp"

namespace urnic::zerocopy::detail {

inline constexpr int max_ranks = 1 << 20;
inline constexpr int max_workers = 1024;

struct Roster {
  int size() const { return static_cast<int>(cards.size()); }
  bool contains(Rank peer) const { return peer >= 0 && peer < size(); }
  uint64_t job() const { return cards.front().beacon_value; }
  bool shares_host(Rank peer) const { return cards[peer].host == cards[rank].host; }
  bool shares_process(Rank peer) const { return cards[peer].process == cards[rank].process; }

  Rank rank = 0;
  std::vector<Card> cards;
};

class Meeting {
 public:
  virtual ~Meeting() = default;

  // A local address that the others are known to reach.
  virtual std::optional<Address> local_address() const { return std::nullopt; }
  // The roster's rank is that of the first of `own`.
  virtual Roster exchange(const std::vector<Card>& own) = 0;
};

// A place is "HOST:PORT", or "@NAME" for a socket of this host.
std::unique_ptr<Meeting> host_meeting(std::string_view place, int processes, Time deadline);
// With any_rank as the `index`, the host chooses.
std::unique_ptr<Meeting> attend_meeting(std::string_view place, int index, Time deadline);
std::unique_ptr<Meeting> pmix_meeting(std::chrono::milliseconds timeout);

}  // namespace urnic::zerocopy::detail
