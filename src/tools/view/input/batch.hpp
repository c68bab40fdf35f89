// Splits a captured datagram into its packets and checks their ICRCs. A capture on loopback, or
// behind segmentation or receive offload, shows a whole batch of packets as one datagram.
#pragma once

#include "tools/view/input/dissect.hpp"

namespace urnic::view {

struct Segment {
  ConstBytes front;  // May be empty, if the snap length ends before it.
  size_t size = 0;
  bool has_bad_icrc = false;
};

// Replaces `segments`.
void split_batch(const Datagram& datagram, std::vector<Segment>& segments);

// Whether a datagram to another port than RoCE's proves by its ICRC to be RoCE. If it was made for
// port 4791 all the same, as in a private fabric, this returns that port.
std::optional<uint16_t> port_in_icrc(Datagram datagram);

// Gives a datagram the port that its ICRCs cover. Where that is not the real one, they do not cover
// the real IPv4 ID either, but 0.
void assume_port(Datagram& datagram, uint16_t port);

}  // namespace urnic::view
