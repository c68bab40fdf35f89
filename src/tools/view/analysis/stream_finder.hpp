// Follows the TCP connections of captures, on any port, and rebuilds those that carry iWARP.
#pragma once

#include <list>

#include "tools/view/input/tcp_flow.hpp"

namespace urnic::view {

class StreamFinder {
 public:
  // Of the segments of one file.
  struct Tally {
    uint64_t iwarp = 0;
    uint64_t other = 0;
    uint64_t too_short = 0;  // To tell.
  };

  explicit StreamFinder(Story& story) : story_(story) {}

  void take(const TcpSegment& segment, Instant time, uint8_t vantage);
  Tally end_file();
  void finish();

 private:
  using Socket = std::pair<Address, uint16_t>;
  using Key = std::array<Socket, 2>;  // The lesser first.

  struct TcpConnection {
    Key key;
    std::array<TcpFlow, 2> flows;  // From each socket of the key.
    bool is_iwarp = false;
    Tally so_far{};  // While it is not known to be.

    size_t held_bytes() const { return flows[0].held_bytes() + flows[1].held_bytes(); }
  };
  using Connections = std::list<TcpConnection>;

  // How many connections could not be read in full, and why.
  struct Shortfalls {
    MpaReader::Tally sum;
    uint64_t without_handshake = 0;
    uint64_t with_markers = 0;
  };

  Connections::iterator connection_for(const Key& key, const TcpSegment& segment, Instant time,
                                       uint8_t vantage);
  void promote_if_iwarp(Connections::iterator connection);
  void retire(Connections::iterator candidate);
  void make_room();
  void rebuild(TcpConnection& connection, Shortfalls& shortfalls);
  void tell(const Shortfalls& shortfalls);

  Story& story_;
  Connections found_;
  Connections candidates_;  // The one that was silent longest comes first.
  std::map<Key, Connections::iterator> current_;
  size_t held_bytes_ = 0;
  Tally tally_;
};

}  // namespace urnic::view
