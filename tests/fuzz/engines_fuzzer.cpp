// Series of well-formed but senseless packets, at a QP of each service.
#include "fuzz/victim.hpp"

namespace urnic::fuzz {
namespace {

// Mostly near the right values, which chance alone would never hit.
protocol::Packet draw_packet(Input& input, const Victim& victim) {
  static const std::vector payload(512, std::byte{0xff});
  protocol::Packet packet{.opcode = &protocol::opcode_of(input.next()),
                          .psn = protocol::Psn(input.next() - 4U),
                          .ack_req = true,
                          .qkey = sim::Qp::qkey,
                          .syndrome = protocol::Syndrome(input.next())};
  const uint8_t flags = input.next();
  packet.request = {.operation = packet.opcode->operation,
                    .tag_kind = packet.opcode->tag_kind(),
                    .flush = {static_cast<uint8_t>(flags >> 4), (flags & 8) != 0},
                    .length = (flags & 1) != 0 ? input.next<uint32_t>() : input.next() * 8U,
                    .rkey = (flags & 2) != 0 ? input.next<Key>() : victim.buffer.key,
                    .address = (flags & 4) != 0 ? input.next<uint64_t>() : input.next() * 8U,
                    .operand = 1};
  if (packet.opcode->has_payload()) packet.payload = ConstBytes(payload).first(input.next() * 2U);
  return packet;
}

}  // namespace

void fuzz(Input input) {
  const uint8_t choice = input.next();
  Victim victim(choice);
  victim.start(input);
  core::QueuePair& qp = victim.local_qp.qp;
  const bool has_wrong_source = choice >= 224 && qp.type() != IBV_QPT_UD;
  const Origin origin{has_wrong_source ? Address{} : victim.peer.host.address,
                      victim.local_qp.host.address, choice};
  while (!input.empty()) {
    victim.world.run(1us * input.next(), [] { return false; });
    const protocol::Packet packet = draw_packet(input, victim);
    if (packet.opcode->role == protocol::Role::undefined) continue;
    static_cast<roce::Endpoint&>(qp.transport()).receive(packet, origin);
  }
  require(!has_wrong_source || (qp.state() == IBV_QPS_RTS && victim.local_qp.receive_cq.empty() &&
                                is_zero(victim.buffer.bytes)),
          "a packet from the wrong address changes nothing");
}

}  // namespace urnic::fuzz
