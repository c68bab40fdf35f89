// The RX parser's front end: parses a batch's packets, checks their ICRCs and passes them on.
#pragma once

#include "adapter/core/counters.hpp"
#include "adapter/transport/roce/udp/received_batch.hpp"
#include "adapter/transport/roce/udp/sender.hpp"
#include "protocol/packet.hpp"

namespace urnic::udp {

// From one socket, before anything else has its turn.
inline constexpr unsigned max_batches_at_once = 8;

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
  bool receive(const base::Descriptor& socket, const Address& local) {
    DeferredRelease at_once;
    return receive(socket, local, at_once);
  }
  bool receive(const base::Descriptor& socket, const Address& local, DeferredRelease& release);
  // Handles what is left of a batch.
  void deliver(ReceivedBatch& batch);

 private:
  void deliver_front(ReceivedBatch& batch);
  void accept_forwarded(const Origin& origin, ConstBytes datagram);
  void record(const Origin& origin, ConstBytes packet);

  const core::Host& host_;
  Slot slot_;
  Sender& sender_;
  PacketSink& sink_;
  core::Counters& counters_;
  trace::Capture* capture_;
  ReceivedBatch batch_;
};

}  // namespace urnic::udp
