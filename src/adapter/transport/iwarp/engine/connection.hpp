// One iWARP connection: MPA's handshake on a pipe, the QP's move to RTS, and the end of both. It
// does no I/O.
#pragma once

#include "adapter/cm/connection.hpp"
#include "adapter/transport/iwarp/engine/endpoint.hpp"
#include "protocol/mpa.hpp"

namespace urnic::iwarp {

class Connection : public cm::Connection, Reader {
 public:
  enum class State : uint8_t { request_sent, awaiting_request, request_received, open, over };

  // librdmacm counts private data in one byte.
  static constexpr size_t max_private_bytes = 255;

  explicit Connection(core::Nic& nic);
  Connection(const Connection&) = delete;
  ~Connection() override;

  State state() const { return state_; }

  // The active side. start_active() follows with a pipe, or else fail_handshake() with an error.
  void prepare_request(const cm::ConnParam& request, cm::EventHandler& handler);
  void start_active(Pipe& pipe);
  void fail_handshake(int error);

  // The passive side.
  void start_passive(Pipe& pipe);
  // The active side's parameters, once the state is `request_received`.
  cm::ConnParam request() const { return param_in(theirs_); }

  bool knows_peer() const override { return true; }
  bool awaits_establish() const override { return false; }
  void set_handler(cm::EventHandler& handler) override { handler_ = &handler; }
  void require_acceptable(size_t private_bytes) const override;
  void accept(const cm::ConnParam& reply) override;
  void reject(Refusal refusal, ConstBytes private_data) override;
  void establish() override;
  void disconnect() override;

 protected:
  virtual Endpoint& endpoint_of(core::QueuePair& qp) = 0;
  // The peer's QP and the path to it, if it is a local peer. `own` is about to leave INIT.
  virtual std::optional<core::RemoteQp> find_local_peer(Qpn /*own*/) { return {}; }
  // Serves what local peers have sent on the direct path.
  virtual void drain_local_peers() {}
  // Called when the state has left `awaiting_request`.
  virtual void on_request_or_failure() {}

 private:
  size_t on_bytes(ConstBytes arrived) override;
  void on_room() override;
  void on_end(int error, bool in_mid_frame) override;

  void use(Pipe& pipe);
  core::QueuePair& qp_to_connect(Qpn number) const;
  cm::ConnParam param_in(const protocol::MpaFrame& frame) const;
  bool offers_peer_to_peer() const;
  void send(const protocol::MpaFrame& frame);
  void record(trace::Kind kind, const protocol::MpaFrame& frame) const;
  void record(trace::Kind kind, trace::StreamStep step, trace::StreamBody body = {}) const;

  void on_request();
  void on_reply();
  void open(core::QueuePair& qp, Endpoint::Ready ready);
  void close_pipe();
  void fail(rdma_cm_event_type event, int error, core::Failure failure, ConstBytes data = {});

  core::Nic& nic_;
  State state_ = State::over;
  Pipe* pipe_ = nullptr;
  protocol::Flow flow_;
  cm::EventHandler* handler_ = nullptr;
  Endpoint* endpoint_ = nullptr;
  Qpn qpn_{};
  protocol::MpaFrame ours_;
  protocol::MpaFrame theirs_;
  std::vector<std::byte> private_data_;  // The request's, and then the reply's.
  base::Timer timeout_;
};

}  // namespace urnic::iwarp
