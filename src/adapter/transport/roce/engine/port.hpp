// What the RoCE engines need from the world outside: somewhere to send packets.
#pragma once

#include "base/identifiers.hpp"
#include "base/path.hpp"
#include "base/product.hpp"
#include "protocol/icrc.hpp"

namespace urnic::roce {

// The limits of UDP segmentation on every kernel that has it. Older ones count the UDP header
// towards their 64 segments.
inline constexpr size_t max_batch_bytes = 65507;
inline constexpr size_t max_batch_packets = 63;
// In one system call.
inline constexpr size_t max_batches = 16;

// Packets for one process at one address. All but the last are `segment_bytes` long. Their ICRCs
// are left for the port, which alone knows what the IP headers will be.
struct Batch {
  Path path;
  Slot slot{};
  size_t segment_bytes = 0;
  Bytes packets;

  // One bit for each packet that has its payload's remainder in the place of its ICRC.
  uint64_t folded = 0;

  // Injected faults: a mark as a congested switch makes it, and a bit to flip in the first packet
  // once it has its ICRC.
  bool marked = false;
  std::optional<uint32_t> damaged_bit{};

  size_t size() const { return divide_up(packets.size(), segment_bytes); }
  Bytes operator[](size_t index) const {
    const Bytes rest = packets.subspan(index * segment_bytes);
    return rest.first(std::min(rest.size(), segment_bytes));
  }
  void write_icrc(protocol::FlowIcrc& icrc, size_t index, uint16_t ip_id) const {
    (folded >> index & 1) != 0 ? icrc.write_from_remainder(ip_id, (*this)[index])
                               : icrc.write(ip_id, (*this)[index]);
  }
  uint8_t traffic_class() const {
    return (path.traffic_class & ~ecn_mask) | (marked ? ecn_marked : ecn_capable);
  }
};

class Port {
 public:
  virtual void send(const Batch& batch) = 0;
  // Sends them in order.
  virtual void send_all(std::span<const Batch> batches) {
    for (const Batch& batch : batches) send(batch);
  }
  // Sends an ACK and then the reply that it has waited for. The ACK's bytes lie right behind the
  // reply's.
  virtual void send_with_ack(const Batch& ack, const Batch& reply) {
    send_all(std::array{ack, reply});
  }

  // Whether the destination can take `bytes` more now, which then count as sent. Unreliable
  // services ask first; it stands in for the pause frames of a lossless network.
  virtual bool reserve(const Path& /*path*/, Qpn /*qp*/, size_t /*bytes*/) { return true; }

  // A packet to send if this process dies, in place of the previous one. It may be empty.
  virtual void set_exit_message(const Batch& /*packet*/) {}

  // How many bytes may be on their way before a receiver's socket would overflow.
  virtual size_t window_bytes() const = 0;

  // Where congestion control starts from.
  virtual double bits_per_second() const { return link_bits_per_second; }

 protected:
  ~Port() = default;
};

}  // namespace urnic::roce
