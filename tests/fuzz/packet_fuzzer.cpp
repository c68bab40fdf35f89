// The parsers of packets, of the connection manager's messages and of route headers.
#include "fuzz/input.hpp"
#include "protocol/cm_message.hpp"
#include "protocol/icrc.hpp"

namespace urnic::fuzz {

void fuzz(Input input) {
  const ConstBytes bytes = input.rest();
  protocol::parse_route_header(Input(bytes).next<protocol::RouteHeader>());

  protocol::Packet packet;
  if (protocol::parse(bytes, packet) != protocol::ParseError::none) return;
  protocol::check_icrc({Address::loopback(Family::ipv4), Address::loopback(Family::ipv4)}, 0,
                       bytes);
  if (const auto message = protocol::parse_cm(packet)) protocol::IpHeader::in(*message);

  const auto write = [](const protocol::Packet& from) {
    std::vector<std::byte> out(protocol::packet_bytes(*from.opcode, from.payload.size()));
    copy_bytes(protocol::write_headers(from, from.payload.size(), out).data(), from.payload);
    return out;
  };
  const std::vector<std::byte> rewritten = write(packet);
  require(protocol::parse(rewritten, packet) == protocol::ParseError::none &&
              write(packet) == rewritten,
          "what is parsed can be written and parsed again");
}

}  // namespace urnic::fuzz
