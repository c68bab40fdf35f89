// Splits a captured datagram into its packets and checks their ICRCs. A capture on loopback, or
// behind segmentation or receive offload, shows a whole batch of packets as one datagram.
#pragma once

#include "tools/view/input/dissect.hpp"

namespace urnic::view {

enum class Icrc : uint8_t { unchecked, right, right_for_another_port, wrong };

struct Segment {
  ConstBytes front;  // May be empty, if the snap length ends before it.
  size_t size = 0;
  Icrc icrc = Icrc::unchecked;
};

// Replaces `segments`.
void split_batch(Datagram datagram, std::vector<Segment>& segments);

// Recognises RoCE on another port than 4791, by the form of its first packet or by its ICRC.
bool looks_like_roce(const Datagram& datagram);

}  // namespace urnic::view
