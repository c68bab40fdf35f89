// An iWARP peer that sends any bytes, in pieces of any size: in the MPA handshake, and in FPDUs
// whose CRCs are mostly right.
#include "fuzz/victim.hpp"
#include "simulator/stream_world.hpp"

namespace urnic::fuzz {
namespace {

using Frame = std::vector<std::byte>;

Frame draw_handshake(Input& input, protocol::MpaFrame::Kind kind) {
  if (input.next() >= 192) {
    const ConstBytes junk = input.take(input.next());
    return {junk.begin(), junk.end()};
  }
  const uint8_t flags = input.next();
  const protocol::MpaFrame frame{.kind = kind,
                                 .ird = static_cast<uint16_t>(flags >> 6),
                                 .ord = static_cast<uint16_t>(flags >> 4 & 3),
                                 .peer_to_peer = (flags & 8) != 0,
                                 .rtr_messages = static_cast<uint8_t>(flags & 7)};
  Frame bytes(frame.size());
  protocol::write_mpa(frame, bytes);
  return bytes;
}

// Mostly near the right values, which chance alone would never hit.
Frame draw_fpdu(Input& input, Key key) {
  const uint8_t flags = input.next();
  const auto near = [&](int bit, uint64_t usual) {
    return (flags >> bit & 1) != 0 ? input.next<uint64_t>() : usual;
  };
  const protocol::Fpdu fpdu{
      .opcode = static_cast<protocol::Rdmap>(input.next() % protocol::rdmap_table.size()),
      .is_last = (flags & 1) == 0,
      .stag = static_cast<Key>(near(1, raw(key))),
      .offset = near(2, input.next() * 8U),
      .msn = 1 + input.next() % 4U,
      .source_stag = static_cast<Key>(near(1, raw(key))),
      .source_offset = near(2, input.next() * 8U),
      .read_bytes = static_cast<uint32_t>(near(3, input.next() * 8U)),
      .request_id = input.next(),
      .operand = 1,
      .cause = static_cast<protocol::TerminateCause>(near(3, 0x1100))};
  const size_t size = fpdu.row().has_payload ? input.next() * 2U : 0;
  Frame bytes(protocol::fpdu_bytes_around(fpdu.row().header_bytes() + size), std::byte{0xff});
  protocol::write_fpdu_headers(fpdu, size, bytes.data());
  const Bytes behind_length = Bytes(bytes).subspan(protocol::fpdu_length_bytes);
  if ((flags & 0x10) != 0) input.fill(behind_length.subspan(input.next() % behind_length.size()));
  protocol::write_fpdu_crc(bytes);
  if (flags >= 0xf0) input.fill(bytes);
  return bytes;
}

}  // namespace

void fuzz(Input input) {
  sim::World world;
  sim::StreamEnd victim(sim::add_iwarp_host(world), 536, 4000);
  const GuardedBuffer buffer(victim.local_qp.host);
  const auto deliver = [&](const Frame& frame) {
    const size_t cut = std::min<size_t>(input.next(), frame.size());
    victim.pipe.deliver(ConstBytes(frame).first(cut));
    victim.pipe.deliver(ConstBytes(frame).subspan(cut));
    if (cut % 2 == 0) victim.pipe.take_sent(victim.pipe.in_transit());
    world.run(0ns, [] { return false; });
  };

  const bool calls = input.next() % 2 == 0;
  calls ? victim.call(2) : victim.answer();
  deliver(draw_handshake(
      input, calls ? protocol::MpaFrame::Kind::reply : protocol::MpaFrame::Kind::request));
  if (victim.connection.state() == iwarp::Connection::State::request_received) victim.accept(2);
  constexpr uint64_t requests = 4;
  const bool is_up = victim.local_qp.qp.state() == IBV_QPS_RTS;
  for (uint64_t id = 0; id < requests && is_up; ++id) {
    victim.local_qp.post_receive(id, buffer);
    const auto operation = static_cast<Operation>(input.next() % 5);
    victim.local_qp.post(
        id, {.operation = operation, .length = is_atomic(operation) ? 8U : input.next() * 8U},
        buffer, {});
  }
  while (!input.empty()) deliver(draw_fpdu(input, buffer.key));

  victim.pipe.deliver_end(0);
  uint64_t completions = 0;
  for (core::CompletionQueue* cq : {&victim.local_qp.send_cq, &victim.local_qp.receive_cq}) {
    for (; !cq->empty(); ++completions) cq->pop();
  }
  require(completions == (is_up ? 2 * requests : 0), "each request ends once");
  require(victim.count(RDMA_CM_EVENT_DISCONNECTED) == victim.count(RDMA_CM_EVENT_ESTABLISHED),
          "a connection that began ends once");
}

}  // namespace urnic::fuzz
