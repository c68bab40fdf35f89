// A server's bootstrap, which never ends: it gives each client a new rank and the server's address.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "zerocopy/bootstrap/table_socket.hpp"

namespace urnic::zerocopy::detail {

// It has a thread of its own, so the node's progress polls no sockets.
class Admissions : public Bootstrap {
 public:
  // A client has `timeout` to send its table, and as long again to connect.
  Admissions(std::string_view endpoint, Clock::duration timeout);
  ~Admissions() override;

  std::optional<Address> local_address() const override { return listener_.local_address(); }
  Job exchange(const std::vector<RankInfo>& own) override;

  // Returns what the client with this rank has published. It does so only once, so a client that
  // has gone cannot come back under its rank.
  std::optional<RankInfo> take(Rank client);

 private:
  struct Admitted {
    RankInfo info;
    Time since;
  };

  void run();
  void admit(TableConnection client, TableConnection::State state);

  TableListener listener_;
  Clock::duration timeout_;
  Job job_;
  Rank last_rank_ = 0;

  std::mutex mutex_;  // Guards `admitted_`.
  std::map<Rank, Admitted> admitted_;

  std::atomic<bool> stopping_ = false;
  EventFd stop_;
  std::thread thread_;
};

}  // namespace urnic::zerocopy::detail
