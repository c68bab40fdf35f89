// The RX parser's front end: reads GRO batches from a socket, parses packets and checks ICRCs.
#pragma once

#include "adapter/core/counters.hpp"
#include "adapter/transport/roce/udp/sender.hpp"
#include "protocol/packet.hpp"

namespace urnic::udp {

class PacketSink {
 public:
  // `bytes` is the whole packet.
  virtual void accept(const protocol::Packet& packet, const Origin& origin, ConstBytes bytes) = 0;

 protected:
  ~PacketSink() = default;
};

class Receiver {
 public:
  // Packets for another slot than `slot` go to their owner through `sender`.
  Receiver(const core::Host& host, Slot slot, Sender& sender, PacketSink& sink,
           core::Counters& counters, trace::Capture* capture);

  // Handles one batch from a socket that is bound to `local`. Returns false if there was none.
  bool receive(const base::Descriptor& socket, const Address& local);

 private:
  void check_batch(const protocol::Flow& flow, ConstBytes batch, size_t segment_bytes,
                   uint16_t likely_id);
  void accept_forwarded(const protocol::Flow& flow, ConstBytes datagram);
  void record(const Origin& origin, ConstBytes packet);

  const core::Host& host_;
  Slot slot_;
  Sender& sender_;
  PacketSink& sink_;
  core::Counters& counters_;
  trace::Capture* capture_;
  std::vector<std::byte> buffer_;
};

}  // namespace urnic::udp
