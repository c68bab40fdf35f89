// The parsers of packets, of the connection manager's messages and of route headers.
#include "fuzz/input.hpp"
#include "protocol/cm_message.hpp"
#include "protocol/icrc.hpp"

namespace urnic::fuzz {

void fuzz(Input input) {
  const ConstBytes bytes = input.rest();
  wire::parse_route_header(Input(bytes).next<wire::RouteHeader>());

  wire::Packet packet;
  if (wire::parse(bytes, packet) != wire::Flaw::none) return;
  wire::check_icrc({Address::loopback(Family::ipv4), Address::loopback(Family::ipv4)}, 0, bytes);
  if (const auto message = wire::parse_cm(packet)) wire::IpHeader::in(*message);

  const auto write = [](const wire::Packet& from) {
    std::vector<std::byte> out(wire::packet_bytes(*from.opcode, from.payload.size()));
    copy_bytes(wire::write_headers(from, from.payload.size(), out).data(), from.payload);
    return out;
  };
  const std::vector<std::byte> rewritten = write(packet);
  require(wire::parse(rewritten, packet) == wire::Flaw::none && write(packet) == rewritten,
          "what is parsed can be written and parsed again");
}

}  // namespace urnic::fuzz
