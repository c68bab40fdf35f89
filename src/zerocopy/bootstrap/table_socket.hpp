// The stream sockets over which processes exchange tables of RankInfos.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <list>

#include "zerocopy/bootstrap/job.hpp"

namespace urnic::zerocopy::detail {

// Precedes `count` RankInfos. `position` is the client's index, or in the reply its first rank.
struct TableHeader {
  static constexpr uint32_t open_job = 1U << 31;  // A flag in `count`.

  uint32_t magic = protocol_magic;
  uint32_t version = protocol_version;
  int32_t position = 0;
  uint32_t count = 0;
};

class Endpoint {
 public:
  explicit Endpoint(std::string_view text);

  const std::string& text() const { return text_; }
  sockaddr* socket() { return ip_ ? ip_->socket() : reinterpret_cast<sockaddr*>(&local_); }
  socklen_t size() const;

  Descriptor open();
  std::optional<Address> address_of(const Descriptor& opened) const;
  // An abstract socket has no permissions, so the peer's user has to be checked.
  bool trusts(const Descriptor& connection) const;

 private:
  std::string text_;
  std::optional<Address> ip_;
  sockaddr_un local_{AF_UNIX, {}};
};

// Returns false if the deadline passes first.
bool wait_until(const Descriptor& socket, short events, Time deadline);
void write_table(const Descriptor& socket, const Job& job, Time deadline);

// A socket, and the table that is being read from it.
struct TableConnection {
  enum class State { partial, whole, broken, other_version };

  State read_some(uint32_t max_count);
  [[noreturn]] void throw_other_version() const;

  Descriptor socket{-1};
  Time since = Clock::now();
  TableHeader header{};
  std::vector<RankInfo> ranks{};
  size_t filled = 0;
};

// Reads do not block, so a stray connection, such as a port scanner's, delays no client.
class TableListener {
 public:
  using Arrived = std::function<void(TableConnection, TableConnection::State)>;

  explicit TableListener(std::string_view endpoint);

  const std::string& text() const { return endpoint_.text(); }
  std::optional<Address> local_address() const { return endpoint_.address_of(socket_); }
  void close() { socket_ = Descriptor(); }

  // Waits once for the sockets, or for the descriptor `also`. Passes on each table that is whole
  // or of another version. Throws Error if the process has run out of descriptors.
  void serve(Time until, int also, const Arrived& arrived);
  void drop_older_than(Time time);

 private:
  Endpoint endpoint_;
  Descriptor socket_;
  std::list<TableConnection> pending_;
};

}  // namespace urnic::zerocopy::detail
