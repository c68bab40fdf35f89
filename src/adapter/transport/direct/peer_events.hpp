// Our copies of the eventfds behind one local peer's completion channels.
#pragma once

#include <array>

#include "base/descriptor.hpp"

namespace urnic::direct {

class PeerEvents {
 public:
  explicit PeerEvents(pid_t owner) : owner_(owner) {}

  // Chooses the eventfd that post() adds to. Returns false if the kernel does not give it to us.
  bool select(uint32_t channel, int owners_descriptor);
  void post() const;

 private:
  struct Event {
    uint32_t channel = 0;
    base::Descriptor descriptor;
  };

  pid_t owner_;
  bool is_forbidden_ = false;
  // Each costs one of the program's descriptors. The selected one comes first.
  std::array<Event, 4> events_;
};

}  // namespace urnic::direct
