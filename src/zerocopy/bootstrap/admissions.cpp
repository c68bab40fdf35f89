#include "zerocopy/bootstrap/admissions.hpp"

#include <limits>

namespace urnic::zerocopy::detail {

Admissions::Admissions(std::string_view endpoint, Clock::duration timeout)
    : listener_(endpoint), timeout_(timeout) {}

Admissions::~Admissions() {
  if (!thread_.joinable()) return;
  stopping_ = true;
  stop_.set();
  thread_.join();
}

Job Admissions::exchange(const std::vector<RankInfo>& own) {
  job_ = job_of(0, own, true);
  thread_ = start_library_thread("zerocopy-admit", [this] { run(); });
  return job_;
}

void Admissions::run() {
  while (!stopping_) {
    try {
      listener_.serve(Clock::now() + timeout_, stop_.number(),
                      std::bind_front(&Admissions::admit, this));
    } catch (const std::exception&) {
      // Descriptors or memory ran out. New clients wait in the socket's backlog meanwhile.
      std::this_thread::sleep_for(10ms);
    }
    const Time expired = Clock::now() - timeout_;
    listener_.drop_older_than(expired);
    const std::lock_guard lock(mutex_);
    while (!admitted_.empty() && admitted_.begin()->second.since < expired) {
      admitted_.erase(admitted_.begin());
    }
  }
}

// A client of another version gets a reply too, from which it learns this version.
void Admissions::admit(TableConnection client, TableConnection::State state) {
  if (last_rank_ == std::numeric_limits<Rank>::max()) return;
  const Rank rank = ++last_rank_;
  if (state == TableConnection::State::whole) {
    const std::lock_guard lock(mutex_);
    admitted_.emplace(rank, Admitted{client.ranks.front(), Clock::now()});
  }
  // The reply fits an empty socket buffer, so this does not wait.
  write_table(client.socket, {rank, job_.ranks, true}, Clock::now() + 1s);
}

std::optional<RankInfo> Admissions::take(Rank client) {
  const std::lock_guard lock(mutex_);
  const auto entry = admitted_.extract(client);
  return entry ? std::optional(entry.mapped().info) : std::nullopt;
}

}  // namespace urnic::zerocopy::detail
