// What the RoCE engines need from the world outside: somewhere to send packets.
#pragma once

#include "base/identifiers.hpp"
#include "base/path.hpp"

namespace urnic::roce {

// Packets for one process at one address. All but the last are `segment_bytes` long. Their ICRCs
// are left for the port, which alone knows what the IP headers will be.
struct Batch {
  Path path;
  Slot slot{};
  size_t segment_bytes = 0;
  Bytes packets;
};

class Port {
 public:
  virtual void send(const Batch& batch) = 0;

  // Whether the destination can take `bytes` more now, which then count as sent. Unreliable
  // services ask first; it stands in for the pause frames of a lossless network.
  virtual bool reserve(const Path& /*path*/, Slot /*slot*/, size_t /*bytes*/) { return true; }

  // A packet to send if this process dies, in place of the previous one. It may be empty.
  virtual void bequeath(const Batch& /*packet*/) {}

  // How many bytes may be on their way before a receiver's socket would overflow.
  virtual size_t window_bytes() const = 0;

 protected:
  ~Port() = default;
};

}  // namespace urnic::roce
