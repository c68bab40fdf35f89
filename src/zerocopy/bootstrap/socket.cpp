// Bootstrap over a stream socket: each process sends its RankInfos to process 0, and gets all back.
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <list>
#include <thread>

#include "zerocopy/bootstrap/job.hpp"

namespace urnic::zerocopy::detail {
namespace {

// Precedes `count` RankInfos. `position` is the client's index, or in the reply its first rank.
struct TableHeader {
  uint32_t magic = protocol_magic;
  uint32_t version = protocol_version;
  int32_t position = 0;
  uint32_t count = 0;
};

class Endpoint {
 public:
  explicit Endpoint(std::string_view text) : text_(text) {
    if (!text.starts_with('@')) {
      ip_ = Address::of_service(text);
    } else if (text.size() < sizeof local_.sun_path) {
      text.substr(1).copy(&local_.sun_path[1], text.size());
    } else {
      throw Error(Status::invalid, "the socket's name '" + text_ + "' is too long");
    }
  }

  const std::string& text() const { return text_; }
  sockaddr* socket() { return ip_ ? ip_->socket() : reinterpret_cast<sockaddr*>(&local_); }
  socklen_t size() const {
    return ip_ ? ip_->size() : static_cast<socklen_t>(sizeof(sa_family_t) + text_.size());
  }

  Descriptor open() {
    Descriptor opened(::socket(socket()->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (opened.number() < 0) throw Error(Status::no_memory, cannot("open a socket"));
    return opened;
  }

  std::optional<Address> address_of(const Descriptor& opened) const {
    Address address;
    socklen_t size = sizeof(sockaddr_in6);
    if (!ip_ || getsockname(opened.number(), address.socket(), &size) != 0) return std::nullopt;
    return address;
  }

  // An abstract socket has no permissions, so the peer's user has to be checked.
  bool trusts(const Descriptor& connection) const {
    ucred peer{};
    socklen_t size = sizeof peer;
    return ip_ || (getsockopt(connection.number(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
                   peer.uid == geteuid());
  }

 private:
  std::string text_;
  std::optional<Address> ip_;
  sockaddr_un local_{AF_UNIX, {}};
};

bool wait_until(std::span<pollfd> watched, Time deadline) {
  while (Clock::now() < deadline)
    if (poll_until(watched, deadline)) return true;
  return false;
}

bool wait_until(const Descriptor& socket, short events, Time deadline) {
  pollfd watched{socket.number(), events, 0};
  return wait_until({&watched, 1}, deadline);
}

void write_table(const Descriptor& socket, int position, const std::vector<RankInfo>& ranks,
                 Time deadline) {
  std::vector<std::byte> bytes;
  append(bytes, raw_bytes(TableHeader{.position = position,
                                      .count = static_cast<uint32_t>(ranks.size())}));
  append(bytes, std::as_bytes(std::span(ranks)));
  for (ConstBytes rest = bytes; !rest.empty() && wait_until(socket, POLLOUT, deadline);) {
    const ssize_t count = send(socket.number(), rest.data(), rest.size(), MSG_NOSIGNAL);
    // A reader that has died is detected later, like any failed peer.
    if (count < 0 && errno != EAGAIN && errno != EINTR) return;
    if (count > 0) rest = rest.subspan(count);
  }
}

// A socket, and the table that is being read from it.
struct Connection {
  enum class State { partial, whole, broken };

  State read_some(uint32_t max_count) {
    const bool has_header = filled >= sizeof header;
    const Bytes room =
        has_header ? std::as_writable_bytes(std::span(ranks)).subspan(filled - sizeof header)
                   : std::as_writable_bytes(std::span(&header, 1)).subspan(filled);
    const ssize_t count = recv(socket.number(), room.data(), room.size(), 0);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return State::partial;
    if (count <= 0) return State::broken;
    filled += count;
    if (static_cast<size_t>(count) < room.size()) return State::partial;
    if (has_header) return State::whole;
    if (header.magic != protocol_magic || header.count == 0 || header.count > max_count) {
      return State::broken;
    }
    if (header.version != protocol_version) {
      throw Error(Status::invalid, "a peer speaks version " + std::to_string(header.version) +
                                       " of the protocol, not " + std::to_string(protocol_version));
    }
    ranks.resize(header.count);
    return State::partial;
  }

  Descriptor socket{-1};
  TableHeader header{};
  std::vector<RankInfo> ranks{};
  size_t filled = 0;
};

class Server : public Bootstrap {
 public:
  Server(std::string_view endpoint, int size, Time deadline)
      : endpoint_(endpoint), listener_(endpoint_.open()), processes_(size), deadline_(deadline) {
    const int yes = 1;
    setsockopt(listener_.number(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    if (bind(listener_.number(), endpoint_.socket(), endpoint_.size()) != 0 ||
        listen(listener_.number(), SOMAXCONN) != 0) {
      throw Error(Status::unreachable, cannot("listen on " + endpoint_.text()));
    }
  }

  std::optional<Address> local_address() const override { return endpoint_.address_of(listener_); }

  Job exchange(const std::vector<RankInfo>& own) override {
    processes_.front().ranks = own;
    while (joined_ < processes_.size()) serve();
    // This closes first, since a client that has its reply may at once bootstrap here again.
    listener_ = Descriptor();

    Job job;
    for (const Connection& process : processes_) {
      job.ranks.insert(job.ranks.end(), process.ranks.begin(), process.ranks.end());
    }
    size_t first_rank = own.size();
    for (const Connection& process : std::span(processes_).subspan(1)) {
      write_table(process.socket, static_cast<int>(first_rank), job.ranks, deadline_);
      first_rank += process.ranks.size();
    }
    return job;
  }

 private:
  // Reads do not block, so a stray connection, such as a port scanner's, delays no client.
  void serve() {
    std::vector<pollfd> watched{{listener_.number(), POLLIN, 0}};
    for (const Connection& client : pending_)
      watched.push_back({client.socket.number(), POLLIN, 0});
    if (!wait_until(watched, deadline_)) {
      throw Error(Status::timed_out, "only " + std::to_string(joined_) + " of " +
                                         std::to_string(processes_.size()) + " processes came to " +
                                         endpoint_.text() + " in time");
    }
    for (auto client = pending_.begin(); client != pending_.end();) {
      const Connection::State state = client->read_some(max_workers);
      if (state == Connection::State::whole) add(std::move(*client));
      client = state == Connection::State::partial ? std::next(client) : pending_.erase(client);
    }
    Descriptor socket(accept4(listener_.number(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (socket.number() < 0 && errno == EMFILE) throw Error(Status::no_memory, cannot("accept"));
    if (socket.number() >= 0 && endpoint_.trusts(socket)) pending_.push_back({std::move(socket)});
  }

  void add(Connection client) {
    if (joined_ == processes_.size()) return;
    const auto is_free = [](const Connection& one) { return one.ranks.empty(); };
    const size_t first_free = std::ranges::find_if(processes_, is_free) - processes_.begin();
    const size_t index = client.header.position != any_rank ? client.header.position : first_free;
    if (index >= processes_.size() || !is_free(processes_[index])) {
      throw Error(Status::invalid, "a process came to " + endpoint_.text() + " as number " +
                                       std::to_string(client.header.position) +
                                       ", which is taken or beyond the job's size");
    }
    processes_[index] = std::move(client);
    ++joined_;
  }

  Endpoint endpoint_;
  Descriptor listener_;
  std::list<Connection> pending_;
  std::vector<Connection> processes_;
  size_t joined_ = 1;
  Time deadline_;
};

class Client : public Bootstrap {
 public:
  Client(std::string_view endpoint, int index, Time deadline)
      : endpoint_(endpoint), index_(index), deadline_(deadline) {
    // The server may not have started yet.
    for (auto backoff = 1ms; !try_to_connect(); backoff = std::min(backoff * 2, 50ms)) {
      if (Clock::now() >= deadline)
        throw Error(Status::timed_out, cannot("reach " + endpoint_.text()));
      std::this_thread::sleep_for(backoff);
    }
    if (!endpoint_.trusts(server_.socket)) {
      throw Error(Status::denied, "another user listens on " + endpoint_.text());
    }
  }

  std::optional<Address> local_address() const override {
    return endpoint_.address_of(server_.socket);
  }

  Job exchange(const std::vector<RankInfo>& own) override {
    write_table(server_.socket, index_, own, deadline_);
    auto state = Connection::State::partial;
    while (state == Connection::State::partial) {
      if (!wait_until(server_.socket, POLLIN, deadline_)) {
        throw Error(Status::timed_out, "the job at " + endpoint_.text() + " did not fill in time");
      }
      state = server_.read_some(max_ranks);
    }
    if (state == Connection::State::broken ||
        !lies_within(server_.header.position, own.size(), server_.ranks.size())) {
      throw Error(Status::peer_failed, "the listener at " + endpoint_.text() + " formed no job");
    }
    return {server_.header.position, std::move(server_.ranks)};
  }

 private:
  bool try_to_connect() {
    server_.socket = endpoint_.open();
    if (connect(server_.socket.number(), endpoint_.socket(), endpoint_.size()) == 0) return true;
    if (errno != EINPROGRESS) return false;
    int error = ETIMEDOUT;
    socklen_t size = sizeof error;
    if (wait_until(server_.socket, POLLOUT, deadline_)) {
      getsockopt(server_.socket.number(), SOL_SOCKET, SO_ERROR, &error, &size);
    }
    errno = error;
    return error == 0;
  }

  Endpoint endpoint_;
  int index_;
  Time deadline_;
  Connection server_;
};

}  // namespace

std::unique_ptr<Bootstrap> bootstrap_server(std::string_view endpoint, int size, Time deadline) {
  return std::make_unique<Server>(endpoint, size, deadline);
}

std::unique_ptr<Bootstrap> bootstrap_client(std::string_view endpoint, int index, Time deadline) {
  return std::make_unique<Client>(endpoint, index, deadline);
}

}  // namespace urnic::zerocopy::detail
