// What takes a QP's requests to its peer, and brings the peer's to it.
#pragma once

namespace urnic::core {

class QpTransport {
 public:
  virtual ~QpTransport() = default;

  // The QP reached RTR.
  virtual void start_receiving() = 0;
  // The QP reached RTS from RTR.
  virtual void start_sending() = 0;
  // The attributes of a running QP changed.
  virtual void refresh() = 0;
  // The send queue may have something new to give.
  virtual void ring_doorbell() = 0;
  // The QP entered ERR or RESET, or is going. The carrier's own code may be the caller, so this
  // must not destroy anything. Once it returns, no other process touches memory for this QP.
  virtual void stop() = 0;
};

}  // namespace urnic::core
