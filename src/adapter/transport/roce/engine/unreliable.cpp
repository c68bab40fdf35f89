#include "adapter/transport/roce/engine/unreliable.hpp"

#include "adapter/diagnostics/trace/trace.hpp"
#include "adapter/transport/roce/engine/responder.hpp"
#include "protocol/ip.hpp"

namespace urnic::roce {
namespace {

using core::Counter;
using core::failed;
using core::Failure;

constexpr Duration pause_time = 20us;

}  // namespace

UnreliableSender::UnreliableSender(core::QueuePair& qp, Transmitter& transmitter, Dcqcn& congestion)
    : qp_(qp),
      transmitter_(transmitter),
      congestion_(congestion),
      task_(qp.nic().scheduler, [this] { run(); }),
      pacer_(qp.nic().scheduler, task_),
      pause_(qp.nic().scheduler, [this] { task_.schedule(); }),
      next_psn_(qp.attributes().sq_psn) {}

void UnreliableSender::stop() {
  task_.cancel();
  pacer_.stop();
  pause_.stop();
}

void UnreliableSender::run() {
  core::SendQueue& sends = qp_.sends();
  size_t budget = budget_packets(qp_);
  const core::Rate rate = slower(congestion_.rate(), qp_.rate_limit());
  while (core::SendWqe* wqe = sends.next()) {
    if (budget-- == 0) return task_.schedule();
    if (!pacer_.admits(rate)) return;
    const uint32_t length = wqe->request().length;
    const core::UdDestination to = qp_.service() == Service::ud
                                       ? sends.destination_of(*wqe)
                                       : core::UdDestination{qp_.path(), qp_.peer()};
    if (qp_.service() == Service::ud) {
      const core::LocalSend outcome = qp_.transport().send_locally(*wqe);
      if (outcome == core::LocalSend::no_room) return pause_.start(pause_time);
      if (outcome == core::LocalSend::handled) {
        pacer_.spend(rate, length);
        continue;
      }
    }
    if (!transmitter_.port().reserve(to.path, to.qpn,
                                     std::min(length, qp_.mtu()) + packet_overhead_bytes)) {
      return pause_.start(pause_time);
    }
    protocol::Packet packet{.destination = to.qpn,
                            .psn = protocol::Psn(next_psn_),
                            .qkey = qp_.qkey_for(to.qkey),
                            .source = qp_.number()};
    if (std::exchange(position_, sends.position()) != sends.position()) packets_sent_ = 0;
    if (!transmitter_.add_request(qp_, *wqe, packets_sent_, to.path, packet)) continue;
    pacer_.spend(rate, transmitter_.latest_packet_bytes());
    ++next_psn_;
    if (++packets_sent_ == packets_in(length, qp_.mtu())) sends.complete_oldest(core::Route::wire);
  }
}

void UcReceiver::receive(const protocol::Packet& packet) {
  core::Responder& responder = qp_.responder();
  const Position position = packet.opcode->position;
  if (packet.psn != expected_psn_ || opens_message(position)) responder.abandon_message();
  expected_psn_ = protocol::Psn(packet.psn.value() + 1);
  if (!opens_message(position) && !responder.in_message()) {
    trace::discarded(trace::Discard::out_of_sequence);
    return qp_.nic().counters.add(Counter::drops_out_of_sequence);
  }
  qp_.note_arrival();
  const Failure failure = has_legal_length(packet, qp_.mtu())
                              ? responder.deliver(packet.request, position, packet.payload)
                              : Failure::malformed_request;
  if (failed(failure))
    responder.refuse(failure, packet.request, position, packet.payload.size(), [] {});
}

void receive_datagram(core::QueuePair& qp, const protocol::Packet& packet, const Origin& origin) {
  const protocol::RouteHeader header =
      protocol::route_header({.source = origin.source,
                              .destination = origin.destination,
                              .traffic_class = origin.traffic_class},
                             protocol::packet_bytes(*packet.opcode, packet.payload.size()));
  qp.responder().receive({packet.request, packet.source, packet.qkey,
                          origin.destination.is_multicast(), origin.source.family(), header,
                          packet.payload});
}

}  // namespace urnic::roce
