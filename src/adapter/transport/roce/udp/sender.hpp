// Sends batches: writes each packet's ICRC, and passes all to the kernel in one GSO send.
#pragma once

#include <functional>
#include "adapter/core/counters.hpp"
#include "adapter/diagnostics/trace/capture.hpp"
#include "adapter/transport/roce/engine/port.hpp"
#include "adapter/transport/roce/udp/udp.hpp"
#include "protocol/icrc.hpp"

namespace urnic::udp {

class Sender {
 public:
  // `capture` may be null.
  Sender(const core::Host& host, core::Counters& counters, trace::Capture* capture)
      : host_(host), counters_(counters), capture_(capture) {}

  // Opens the sockets for this host now, while a lack of descriptors can still be reported.
  void configure(const SocketConfig& config);
  const SocketConfig& config() const { return config_; }

  // Like a network, this may lose packets; it counts them.
  void send(const roce::Batch& batch);
  // Batches that follow each other on one socket share a system call.
  void send_all(std::span<const roce::Batch> batches);
  // Whether the ACK at the end of this batch would still reach its QP before the rest.
  bool delivers_ack_first(const roce::Batch& batch) const;
  void forward(Slot slot, const Origin& origin, ConstBytes packet);

  void close();

  // The daemon's: the port at which a forwarded packet reaches a slot, or 0 if none does.
  std::function<uint16_t(Family, Slot)> find_port;

 private:
  struct Socket {
    base::Descriptor descriptor;
    protocol::Flow flow;
    bool is_connected = false;  // To this fabric's port.
    // The socket's GSO size (UDP_SEGMENT), and the other size that recent sends have needed.
    uint16_t segment_bytes = 0;
    uint16_t candidate_bytes = 0;
    uint32_t candidate_calls = 0;

    bool has_gso_size(size_t bytes, uint16_t wanted_bytes);
  };

  // The receiver's GRO merges packets by source port, and a batch is steered as one. So each remote
  // slot is sent to from a different port.
  static constexpr size_t sockets_per_family = 32;

  struct Message;

  void open(Socket& socket, Family family);
  Socket* socket_for(const Path& path, Slot slot);
  void seal(Socket& socket, const roce::Batch& batch);
  void send_sealed(Socket& socket, const roce::Batch& batch);
  void send_together(Socket& socket, std::span<const roce::Batch> batches);
  void address(const Socket& socket, const Path& path, Message& message) const;
  // Without `port`, it goes to the fabric's.
  bool transmit(Socket& socket, const Path& path, ConstBytes bytes, size_t segment_bytes,
                uint16_t port = 0);

  const core::Host& host_;
  core::Counters& counters_;
  trace::Capture* capture_;
  SocketConfig config_;
  core::PerFamily<std::array<Socket, sockets_per_family>> sockets_{};
  protocol::FlowIcrc icrc_;
  bool has_gso_ = true;
};

}  // namespace urnic::udp
