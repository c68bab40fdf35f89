// Start-up over a stream socket: each process hands its cards to the first, and gets all back.
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <list>
#include <thread>

#include "zerocopy/bootstrap/roster.hpp"

namespace urnic::zerocopy::detail {
namespace {

// Followed by its cards. A guest gives its index, and the host answers with its first rank.
struct Letter {
  uint32_t magic = protocol_magic;
  uint32_t version = protocol_version;
  int32_t position = 0;
  uint32_t cards = 0;
};

class Place {
 public:
  explicit Place(std::string_view text) : text_(text) {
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
    Descriptor made(::socket(socket()->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (made.number() < 0) throw Error(Status::no_memory, cannot("open a socket"));
    return made;
  }

  std::optional<Address> address_of(const Descriptor& opened) const {
    Address address;
    socklen_t size = sizeof(sockaddr_in6);
    if (!ip_ || getsockname(opened.number(), address.socket(), &size) != 0) return std::nullopt;
    return address;
  }

  // Any user can reach a socket that has only a name.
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
  while (Clock::now() < deadline) {
    if (poll_until(watched, deadline)) return true;
  }
  return false;
}

bool wait_until(const Descriptor& socket, short events, Time deadline) {
  pollfd watched{socket.number(), events, 0};
  return wait_until({&watched, 1}, deadline);
}

void write_letter(const Descriptor& socket, int position, const std::vector<Card>& cards,
                  Time deadline) {
  std::vector<std::byte> bytes;
  append(bytes,
         raw_bytes(Letter{.position = position, .cards = static_cast<uint32_t>(cards.size())}));
  append(bytes, std::as_bytes(std::span(cards)));
  for (ConstBytes rest = bytes; !rest.empty() && wait_until(socket, POLLOUT, deadline);) {
    const ssize_t count = send(socket.number(), rest.data(), rest.size(), MSG_NOSIGNAL);
    // A reader that is gone is found out like any dead peer.
    if (count < 0 && errno != EAGAIN && errno != EINTR) return;
    if (count > 0) rest = rest.subspan(count);
  }
}

// A letter on its way in.
struct Incoming {
  enum class State { partial, whole, broken };

  State read_some(uint32_t max_cards) {
    const bool has_head = filled >= sizeof letter;
    const Bytes room =
        has_head ? std::as_writable_bytes(std::span(cards)).subspan(filled - sizeof letter)
                 : std::as_writable_bytes(std::span(&letter, 1)).subspan(filled);
    const ssize_t count = recv(socket.number(), room.data(), room.size(), 0);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return State::partial;
    if (count <= 0) return State::broken;
    filled += count;
    if (static_cast<size_t>(count) < room.size()) return State::partial;
    if (has_head) return State::whole;
    if (letter.magic != protocol_magic || letter.cards == 0 || letter.cards > max_cards) {
      return State::broken;
    }
    if (letter.version != protocol_version) {
      throw Error(Status::invalid, "a peer speaks version " + std::to_string(letter.version) +
                                       " of the protocol, not " + std::to_string(protocol_version));
    }
    cards.resize(letter.cards);
    return State::partial;
  }

  Descriptor socket{-1};
  Letter letter{};
  std::vector<Card> cards{};
  size_t filled = 0;
};

class Host : public Meeting {
 public:
  Host(std::string_view place, int processes, Time deadline)
      : place_(place), listener_(place_.open()), seats_(processes), deadline_(deadline) {
    const int yes = 1;
    setsockopt(listener_.number(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    if (bind(listener_.number(), place_.socket(), place_.size()) != 0 ||
        listen(listener_.number(), SOMAXCONN) != 0) {
      throw Error(Status::unreachable, cannot("listen on " + place_.text()));
    }
  }

  std::optional<Address> local_address() const override { return place_.address_of(listener_); }

  Roster exchange(const std::vector<Card>& own) override {
    seats_.front().cards = own;
    while (seated_ < seats_.size()) serve();
    // A guest may come to the next meeting here as soon as it has its answer.
    listener_ = Descriptor();

    Roster roster;
    for (const Incoming& seat : seats_) {
      roster.cards.insert(roster.cards.end(), seat.cards.begin(), seat.cards.end());
    }
    size_t first_rank = own.size();
    for (const Incoming& seat : std::span(seats_).subspan(1)) {
      write_letter(seat.socket, static_cast<int>(first_rank), roster.cards, deadline_);
      first_rank += seat.cards.size();
    }
    return roster;
  }

 private:
  // Whoever connects and says nothing of ours, such as a port scanner, delays nobody.
  void serve() {
    std::vector<pollfd> watched{{listener_.number(), POLLIN, 0}};
    for (const Incoming& guest : standing_) watched.push_back({guest.socket.number(), POLLIN, 0});
    if (!wait_until(watched, deadline_)) {
      throw Error(Status::timed_out, "only " + std::to_string(seated_) + " of " +
                                         std::to_string(seats_.size()) + " processes came to " +
                                         place_.text() + " in time");
    }
    for (auto guest = standing_.begin(); guest != standing_.end();) {
      const Incoming::State state = guest->read_some(max_workers);
      if (state == Incoming::State::whole) seat(std::move(*guest));
      guest = state == Incoming::State::partial ? std::next(guest) : standing_.erase(guest);
    }
    Descriptor socket(accept4(listener_.number(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (socket.number() < 0 && errno == EMFILE) throw Error(Status::no_memory, cannot("accept"));
    if (socket.number() >= 0 && place_.trusts(socket)) standing_.push_back({std::move(socket)});
  }

  void seat(Incoming guest) {
    if (seated_ == seats_.size()) return;
    const auto is_free = [](const Incoming& one) { return one.cards.empty(); };
    const auto index = static_cast<size_t>(
        guest.letter.position != any_rank ? guest.letter.position
                                          : std::ranges::find_if(seats_, is_free) - seats_.begin());
    if (index >= seats_.size() || !is_free(seats_[index])) {
      throw Error(Status::invalid, "a process came to " + place_.text() + " as number " +
                                       std::to_string(guest.letter.position) +
                                       ", which is taken or beyond the job's size");
    }
    seats_[index] = std::move(guest);
    ++seated_;
  }

  Place place_;
  Descriptor listener_;
  std::list<Incoming> standing_;
  std::vector<Incoming> seats_;
  size_t seated_ = 1;
  Time deadline_;
};

class Guest : public Meeting {
 public:
  Guest(std::string_view place, int index, Time deadline)
      : place_(place), index_(index), deadline_(deadline) {
    // The host may not have started yet.
    for (auto pause = 1ms; !try_to_connect(); pause = std::min(pause * 2, 50ms)) {
      if (Clock::now() >= deadline)
        throw Error(Status::timed_out, cannot("reach " + place_.text()));
      std::this_thread::sleep_for(pause);
    }
    if (!place_.trusts(answer_.socket)) {
      throw Error(Status::denied, "another user listens on " + place_.text());
    }
  }

  std::optional<Address> local_address() const override {
    return place_.address_of(answer_.socket);
  }

  Roster exchange(const std::vector<Card>& own) override {
    write_letter(answer_.socket, index_, own, deadline_);
    auto state = Incoming::State::partial;
    while (state == Incoming::State::partial) {
      if (!wait_until(answer_.socket, POLLIN, deadline_)) {
        throw Error(Status::timed_out, "the job at " + place_.text() + " did not fill in time");
      }
      state = answer_.read_some(max_ranks);
    }
    if (state == Incoming::State::broken ||
        !lies_within(answer_.letter.position, own.size(), answer_.cards.size())) {
      throw Error(Status::peer_failed, "the listener at " + place_.text() + " formed no job");
    }
    return {answer_.letter.position, std::move(answer_.cards)};
  }

 private:
  bool try_to_connect() {
    answer_.socket = place_.open();
    if (connect(answer_.socket.number(), place_.socket(), place_.size()) == 0) return true;
    if (errno != EINPROGRESS) return false;
    int error = ETIMEDOUT;
    socklen_t size = sizeof error;
    if (wait_until(answer_.socket, POLLOUT, deadline_)) {
      getsockopt(answer_.socket.number(), SOL_SOCKET, SO_ERROR, &error, &size);
    }
    errno = error;
    return error == 0;
  }

  Place place_;
  int index_;
  Time deadline_;
  Incoming answer_;
};

}  // namespace

std::unique_ptr<Meeting> host_meeting(std::string_view place, int processes, Time deadline) {
  return std::make_unique<Host>(place, processes, deadline);
}

std::unique_ptr<Meeting> attend_meeting(std::string_view place, int index, Time deadline) {
  return std::make_unique<Guest>(place, index, deadline);
}

}  // namespace urnic::zerocopy::detail
