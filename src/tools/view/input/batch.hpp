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

// Recognises RoCE on another port than 4791 by its ICRC, and returns the port that the ICRC covers:
// the real one, or 4791 in a private fabric. Returns nothing for other traffic.
std::optional<uint16_t> port_in_icrc(Datagram datagram);

// Sets the port that the ICRCs cover. ICRCs that cover another port than the real one also cover an
// IPv4 ID of 0.
void assume_port(Datagram& datagram, uint16_t port);

}  // namespace urnic::view
