#include "zerocopy/bootstrap/table_socket.hpp"

#include <unistd.h>

namespace urnic::zerocopy::detail {

Endpoint::Endpoint(std::string_view text) : text_(text) {
  if (!text.starts_with('@')) {
    ip_ = Address::of_service(text);
  } else if (text.size() < sizeof local_.sun_path) {
    text.substr(1).copy(&local_.sun_path[1], text.size());
  } else {
    throw Error(Status::invalid, "the socket's name '" + text_ + "' is too long");
  }
}

socklen_t Endpoint::size() const {
  return ip_ ? ip_->size() : static_cast<socklen_t>(sizeof(sa_family_t) + text_.size());
}

Descriptor Endpoint::open() {
  Descriptor opened(::socket(socket()->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (opened.number() < 0) throw Error(Status::no_memory, cannot("open a socket"));
  return opened;
}

std::optional<Address> Endpoint::address_of(const Descriptor& opened) const {
  Address address;
  socklen_t size = sizeof(sockaddr_in6);
  if (!ip_ || getsockname(opened.number(), address.socket(), &size) != 0) return std::nullopt;
  return address;
}

bool Endpoint::trusts(const Descriptor& connection) const {
  ucred peer{};
  socklen_t size = sizeof peer;
  return ip_ || (getsockopt(connection.number(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
                 peer.uid == geteuid());
}

bool wait_until(const Descriptor& socket, short events, Time deadline) {
  pollfd watched{socket.number(), events, 0};
  while (Clock::now() < deadline) {
    if (poll_until({&watched, 1}, deadline)) return true;
  }
  return false;
}

void write_table(const Descriptor& socket, const Job& job, Time deadline) {
  const uint32_t count = job.size() | (job.is_open ? TableHeader::open_job : 0);
  std::vector<std::byte> bytes;
  append(bytes, raw_bytes(TableHeader{.position = job.self, .count = count}));
  append(bytes, std::as_bytes(std::span(*job.ranks)));
  for (ConstBytes rest = bytes; !rest.empty() && wait_until(socket, POLLOUT, deadline);) {
    const ssize_t sent = send(socket.number(), rest.data(), rest.size(), MSG_NOSIGNAL);
    // A reader that has died is detected later, like any failed peer.
    if (sent < 0 && errno != EAGAIN && errno != EINTR) return;
    if (sent > 0) rest = rest.subspan(sent);
  }
}

TableConnection::State TableConnection::read_some(uint32_t max_count) {
  const bool has_header = filled >= sizeof header;
  const Bytes room = has_header
                         ? std::as_writable_bytes(std::span(ranks)).subspan(filled - sizeof header)
                         : std::as_writable_bytes(std::span(&header, 1)).subspan(filled);
  const ssize_t size = recv(socket.number(), room.data(), room.size(), 0);
  if (size < 0 && (errno == EAGAIN || errno == EINTR)) return State::partial;
  if (size <= 0) return State::broken;
  filled += size;
  if (static_cast<size_t>(size) < room.size()) return State::partial;
  if (has_header) return State::whole;
  const uint32_t count = header.count & ~TableHeader::open_job;
  if (header.magic != protocol_magic || count == 0 || count > max_count) return State::broken;
  if (header.version != protocol_version) return State::other_version;
  ranks.resize(count);
  return read_some(max_count);
}

void TableConnection::throw_other_version() const {
  throw Error(Status::invalid, "a peer speaks version " + std::to_string(header.version) +
                                   " of the protocol, not " + std::to_string(protocol_version) +
                                   "; link all programs with the same release");
}

TableListener::TableListener(std::string_view endpoint)
    : endpoint_(endpoint), socket_(endpoint_.open()) {
  const int yes = 1;
  setsockopt(socket_.number(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  if (bind(socket_.number(), endpoint_.socket(), endpoint_.size()) != 0 ||
      listen(socket_.number(), SOMAXCONN) != 0) {
    throw Error(Status::unreachable, cannot("listen on " + endpoint_.text()));
  }
}

void TableListener::serve(Time until, int also, const Arrived& arrived) {
  using State = TableConnection::State;
  std::vector<pollfd> watched{{socket_.number(), POLLIN, 0}, {also, POLLIN, 0}};
  for (const TableConnection& client : pending_) {
    watched.push_back({client.socket.number(), POLLIN, 0});
  }
  if (!poll_until(watched, until)) return;

  auto event = watched.begin() + 2;
  for (auto client = pending_.begin(); client != pending_.end(); ++event) {
    const State state = event->revents != 0 ? client->read_some(max_workers) : State::partial;
    if (state == State::whole || state == State::other_version) arrived(std::move(*client), state);
    client = state == State::partial ? std::next(client) : pending_.erase(client);
  }
  Descriptor socket(accept4(socket_.number(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (socket.number() < 0 && (errno == EMFILE || errno == ENFILE)) {
    throw Error(Status::no_memory, cannot("accept"));
  }
  if (socket.number() >= 0 && endpoint_.trusts(socket)) pending_.push_back({std::move(socket)});
}

void TableListener::drop_older_than(Time time) {
  pending_.remove_if([&](const TableConnection& client) { return client.since < time; });
}

}  // namespace urnic::zerocopy::detail
