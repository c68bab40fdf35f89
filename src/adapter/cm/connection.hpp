// What librdmacm needs of a transport's connection manager, whichever it is.
#pragma once

#include <rdma/rdma_cma.h>

#include <memory>
#include <optional>

#include "adapter/core/failure.hpp"
#include "base/address.hpp"
#include "base/identifiers.hpp"
#include "base/time.hpp"

namespace urnic::cm {

// On hardware a connection takes milliseconds, and programs such as perftest count on that time to
// start listening. So a request for a local port waits this long before it is rejected.
inline constexpr Duration wait_for_local_listener = 100ms;

// A read depth (IRD or ORD), lowered to the adapter's limit.
constexpr uint8_t clamp_depth(unsigned depth, uint64_t limit) {
  return static_cast<uint8_t>(std::min<uint64_t>(depth, limit));
}

// From the active to the passive side, by the addresses that their programs use.
struct Route {
  uint16_t space = 0;
  uint16_t source_port = 0;
  uint16_t destination_port = 0;
  Address source{};
  Address destination{};
  // The addresses of the two adapters.
  Address source_gid{};
  Address destination_gid{};
};

// One side's parameters in its request or reply. iWARP has only IRD, ORD and the private data.
struct ConnParam {
  ibv_qp_type type = IBV_QPT_RC;
  Qpn qpn{};
  uint32_t qkey = 0;
  uint32_t starting_psn = 0;  // The first PSN that this side expects to receive.
  uint8_t responder_resources = 0;
  uint8_t initiator_depth = 0;
  uint8_t retry_count = 0;
  uint8_t rnr_retry_count = 0;
  bool flow_control = false;
  bool uses_srq = false;
  // The REQ sets these for both sides.
  ibv_mtu mtu = IBV_MTU_1024;
  uint8_t ack_timeout = 0;
  uint8_t traffic_class = 0;
  uint8_t hop_limit = 0;
  ConstBytes private_data{};
};

// An event for the program.
struct Event {
  rdma_cm_event_type event;
  int status = 0;
  core::Failure failure = core::Failure::none;
  std::optional<ConnParam> param{};  // From the passive side's reply.
  ConstBytes rejection_data{};
};

class EventHandler {
 public:
  // Must not destroy the connection.
  virtual void on_event(const Event& event) = 0;

 protected:
  ~EventHandler() = default;
};

// One connection, from its request on. Destroying it rejects or disconnects the peer.
class Connection {
 public:
  enum class Refusal : bool { by_program, option_unsupported };

  virtual ~Connection() = default;

  // Whether the QP can be taken to RTR.
  virtual bool knows_peer() const = 0;
  // Whether a REP has come that establish() is to confirm with an RTU.
  virtual bool awaits_establish() const = 0;
  // On the passive side, sets who gets the connection's events.
  virtual void set_handler(EventHandler& handler) = 0;

  // Each throws in a state that does not allow it, and for private data that does not fit.
  virtual void require_acceptable(size_t private_bytes) const = 0;
  virtual void accept(const ConnParam& reply) = 0;
  virtual void reject(Refusal refusal, ConstBytes private_data) = 0;
  virtual void establish() = 0;
  virtual void disconnect() = 0;
};

enum class Verdict : uint8_t { no_listener, too_busy, wanted };

// A process's listeners.
class Listeners {
 public:
  virtual Verdict consider(const Route& route, ibv_qp_type type) = 0;
  virtual void on_request(std::unique_ptr<Connection> connection, const Route& route,
                          const ConnParam& request) = 0;

 protected:
  ~Listeners() = default;
};

}  // namespace urnic::cm
