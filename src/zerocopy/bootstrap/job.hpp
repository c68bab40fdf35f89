// The table of a job's ranks, and the bootstrap that exchanges it between processes.
#pragma once

#include "zerocopy/base/wire.hpp"
#include "zerocopy/bootstrap/address.hpp"

namespace urnic::zerocopy::detail {

inline constexpr int max_ranks = 1 << 20;
inline constexpr int max_workers = 1024;

// A server and its clients form an open job. Its table has only the server, which is rank 0.
struct Job {
  int size() const { return static_cast<int>(ranks->size()); }
  bool contains(Rank peer) const { return peer >= 0 && peer < size(); }
  uint64_t id() const { return ranks->front().cookie; }
  bool is_client() const { return is_open && self != 0; }

  Rank self = 0;
  std::shared_ptr<const std::vector<RankInfo>> ranks;
  bool is_open = false;
};

inline Job job_of(Rank self, std::vector<RankInfo> ranks, bool is_open = false) {
  return {self, std::make_shared<const std::vector<RankInfo>>(std::move(ranks)), is_open};
}

// The base class forms a job of this process alone.
class Bootstrap {
 public:
  virtual ~Bootstrap() = default;

  // Returns a local address that the other processes are known to reach.
  virtual std::optional<Address> local_address() const { return std::nullopt; }
  // Gathers the ranks of all processes. In the result, `self` is the rank of the first of `own`.
  virtual Job exchange(const std::vector<RankInfo>& own) { return job_of(0, own); }
};

// An endpoint is "HOST:PORT", or "@NAME" for an abstract socket of this host.
std::unique_ptr<Bootstrap> bootstrap_server(std::string_view endpoint, int size, Time deadline);
// With any_rank as the `index`, the server assigns one.
std::unique_ptr<Bootstrap> bootstrap_client(std::string_view endpoint, int index, Time deadline);
std::unique_ptr<Bootstrap> pmix_bootstrap(std::chrono::milliseconds timeout);

}  // namespace urnic::zerocopy::detail
