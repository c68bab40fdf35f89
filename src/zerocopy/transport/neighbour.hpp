// Copies that need no adapter: within this process, and out of another process of this host.
#pragma once

#include "zerocopy/base/wire.hpp"

namespace urnic::zerocopy::detail {

// Fills in which host and process a card is from.
void add_identity(Card& card);

// Whether this process can read that one, and the pid really is that one.
bool can_attach(const Card& card);

// No process ever writes to another's memory: its owner fetches instead.
Status fetch_from_process(const Card& card, const Grant& grant, uint64_t offset, Bytes into);

// Lets the other nodes of this process copy to and from memory by its id.
class Listing {
 public:
  Listing(uint64_t id, Bytes memory);
  Listing(const Listing&) = delete;
  // Waits for copies in progress.
  ~Listing();

  static Status copy(Direction direction, uint64_t id, uint64_t offset, Bytes local);

 private:
  uint64_t id_;
};

}  // namespace urnic::zerocopy::detail
