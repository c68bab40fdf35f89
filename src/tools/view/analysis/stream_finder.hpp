// Follows the TCP connections of captures, on any port, and rebuilds those that carry iWARP.
#pragma once

#include <list>

#include "tools/view/input/tcp_flow.hpp"

namespace urnic::view {

class StreamFinder {
 public:
  // Counts the TCP segments of one file.
  struct Counts {
    uint64_t iwarp = 0;
    uint64_t other = 0;
    uint64_t too_short = 0;  // Truncated too early to classify.
  };

  explicit StreamFinder(Recording& recording) : recording_(recording) {}

  void take(const TcpSegment& segment, Timestamp time, uint8_t capture_point);
  Counts end_file();
  void finish();

 private:
  using Socket = std::pair<Address, uint16_t>;
  using Key = std::array<Socket, 2>;  // The smaller socket comes first.

  struct TcpConnection {
    Key key;
    std::array<TcpFlow, 2> flows;  // `flows[i]` is sent from `key[i]`.
    bool is_iwarp = false;
    Counts unclassified{};  // The segments seen before `is_iwarp` was set.

    size_t held_bytes() const { return flows[0].held_bytes() + flows[1].held_bytes(); }
  };
  using Connections = std::list<TcpConnection>;

  // How many connections could not be read in full, and why.
  struct Omissions {
    MpaReader::Counts sum;
    uint64_t without_handshake = 0;
    uint64_t with_markers = 0;
  };

  Connections::iterator connection_for(const Key& key, const TcpSegment& segment, Timestamp time,
                                       uint8_t capture_point);
  void promote_if_iwarp(Connections::iterator connection);
  void retire(Connections::iterator candidate);
  void shrink_buffers();
  void rebuild(TcpConnection& connection, Omissions& omissions);
  void add_notes(const Omissions& omissions);

  Recording& recording_;
  Connections found_;
  Connections candidates_;  // The least recently active comes first.
  std::map<Key, Connections::iterator> current_;
  size_t held_bytes_ = 0;
  Counts counts_;
};

}  // namespace urnic::view
