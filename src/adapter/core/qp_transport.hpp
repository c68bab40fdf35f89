// Carries a QP's requests to its peer, and the peer's requests to the QP.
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
  // The send queue may have a new WQE to send.
  virtual void ring_doorbell() = 0;
  // Whether WQEs must wait for the peer's first message, as on the passive side of iWARP.
  virtual bool blocks_sends() const { return false; }
  // The first request since RTR is arriving.
  virtual void on_first_request() {}
  // The QP entered ERR or RESET, or is being destroyed. The transport itself may be the caller, so
  // this must not destroy anything. Once it returns, no other process touches memory for this QP.
  virtual void stop() = 0;
};

}  // namespace urnic::core
