// One QP's end of RoCE: the engines that its service needs, and the checks in front of them.
#pragma once

#include "adapter/transport/roce/engine/requester.hpp"
#include "adapter/transport/roce/engine/responder.hpp"
#include "adapter/transport/roce/engine/unreliable.hpp"

namespace urnic::roce {

class Endpoint final : public core::QpTransport {
 public:
  Endpoint(core::QueuePair& qp, Transmitter& transmitter, std::function<bool()> peer_is_listening)
      : qp_(qp), transmitter_(transmitter), peer_is_listening_(std::move(peer_is_listening)) {}

  void start_receiving() override;
  void start_sending() override;
  void refresh() override {}
  void ring_doorbell() override;
  bool takes_short() const override { return requester_ && transmitter_.allows_short_path; }
  bool send_short() override { return requester_->send_short(); }
  void stop() override;

  // Counts and drops a packet that does not fit the QP's state, service or peer.
  void receive(const protocol::Packet& packet, const Origin& origin);
  // Takes the usual packet of a reliable connection, in a ShortScope of `transmitter`. Returns
  // false if the general path has to take it.
  bool receive_short(const protocol::Packet& packet, const Origin& origin,
                     const Transmitter& transmitter);

 private:
  void on_cnp();
  void send_cnp(const protocol::Packet& packet, const Origin& origin);

  core::QueuePair& qp_;
  Transmitter& transmitter_;
  std::function<bool()> peer_is_listening_;
  std::optional<Dcqcn> congestion_;
  Time next_cnp_at_{};
  std::optional<Requester> requester_;
  std::optional<Responder> responder_;
  std::optional<UnreliableSender> unreliable_sender_;
  std::optional<UcReceiver> uc_receiver_;
};

}  // namespace urnic::roce
