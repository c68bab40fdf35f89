// Carries a QP's requests to its peer, and the peer's requests to the QP.
#pragma once

#include <cstdint>

namespace urnic::core {

struct SendWqe;

// A WQE that is `handled` has been completed, or marked as failed.
enum class LocalSend : uint8_t { not_local, handled, no_room };

class QpTransport {
 public:
  virtual ~QpTransport() = default;

  // The QP reached RTR.
  virtual void start_receiving() = 0;
  // The QP reached RTS from RTR.
  virtual void start_sending() = 0;
  // The attributes of a running QP changed.
  virtual void refresh() = 0;
  // The send queue may have a new WQE to send.
  virtual void ring_doorbell() = 0;
  // The short path on a wire, which needs only the shard's lock. If takes_short() holds,
  // send_short() stands for the doorbell. It returns false if the general path has to go on.
  virtual bool takes_short() const { return false; }
  virtual bool send_short() { return false; }
  // The wire offers each datagram here first, in case it can go through shared memory.
  virtual LocalSend send_locally(SendWqe&) { return LocalSend::not_local; }
  // The direct path has nothing in flight, and leaves all further WQEs to the wire.
  virtual void move_to_wire() {}
  // Whether WQEs must wait for the peer's first message, as on the passive side of iWARP.
  virtual bool blocks_sends() const { return false; }
  // The first request since RTR is arriving.
  virtual void on_first_request() {}
  // The QP entered ERR or RESET, or is being destroyed. The transport itself may be the caller, so
  // this must not destroy anything. Once it returns, no other process touches memory for this QP.
  virtual void stop() = 0;
};

}  // namespace urnic::core
