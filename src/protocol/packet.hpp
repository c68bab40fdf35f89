// A RoCEv2 packet from the BTH to the ICRC, as values: bytes to headers and back.
#pragma once

#include "base/request.hpp"
#include "protocol/opcode.hpp"
#include "protocol/psn.hpp"

namespace urnic::protocol {

// The first byte of an AETH.
class Syndrome {
 public:
  enum class Kind : uint8_t { ack, rnr_nak, reserved, nak };
  static constexpr uint8_t sequence_error = 0;

  constexpr Syndrome() = default;
  constexpr explicit Syndrome(uint8_t byte) : byte_(byte) {}
  constexpr Syndrome(Kind kind, uint8_t detail)
      : byte_(static_cast<uint8_t>(raw(kind) << 5 | detail)) {}

  constexpr Kind kind() const { return static_cast<Kind>(byte_ >> 5 & 3); }
  // The RNR timer's code, or the NAK's.
  constexpr uint8_t detail() const { return byte_ & 0x1f; }
  constexpr uint8_t byte() const { return byte_; }

 private:
  uint8_t byte_ = 0x1f;  // An ACK with no credit information.
};

// Only the fields of the headers that `opcode` has are read or written.
struct Packet {
  const Opcode* opcode = nullptr;
  Qpn destination{};
  Psn psn{};
  bool ack_req = false;
  Request request{};      // XRCETH, FETH, RETH, AtomicETH, ImmDt, IETH
  uint32_t qkey = 0;      // DETH
  Qpn source{};           // DETH
  Syndrome syndrome{};    // AETH
  uint32_t msn = 0;       // AETH
  uint64_t original = 0;  // AtomicAckETH
  ConstBytes payload{};
};

enum class ParseError : uint8_t {
  none,
  truncated,
  unaligned,
  unknown_opcode,
  unknown_version,
  wrong_partition,
  unexpected_payload,
};

// `bytes` ends with the ICRC, which this does not check. The payload points into `bytes`.
ParseError parse(ConstBytes bytes, Packet& packet);

constexpr size_t packet_bytes(const Opcode& opcode, size_t payload_bytes) {
  return opcode.header_bytes + round_up(payload_bytes, 4) + icrc_bytes;
}

// Writes the headers and the padding into `out`, which has packet_bytes(). Returns the place of
// the payload, for the caller to fill.
Bytes write_headers(const Packet& packet, size_t payload_bytes, Bytes out);

// Where the BTH holds the destination QP. Its first byte is the slot, which steering looks at.
inline constexpr size_t destination_offset = 5;

}  // namespace urnic::protocol
