// The CM's messages, from REQ to SIDR REP: 256-byte management datagrams (MADs) between two QP1s.
#pragma once

#include <optional>

#include "base/address.hpp"
#include "protocol/packet.hpp"

namespace urnic::protocol {

inline constexpr size_t mad_bytes = 256;
inline constexpr uint32_t management_qkey = 0x80010000;

// Only the fields that `kind` has are read or written. "Local" is the sender's side.
struct CmMessage {
  enum class Kind : uint16_t {
    none,
    req = 0x10,
    mra,
    rej,
    rep,
    rtu,
    dreq,
    drep,
    sidr_req,
    sidr_rep
  };
  // Which message an MRA or a REJ answers.
  enum class Subject : uint8_t { req, rep, other };

  static constexpr uint8_t uc_transport = 1;
  // With this, `extended_transport` 1 means XRC.
  static constexpr uint8_t other_transport = 3;

  // Reasons of a REJ, and statuses of a SIDR REP.
  static constexpr uint16_t timed_out = 4;
  static constexpr uint16_t unknown_connection = 6;
  static constexpr uint16_t no_listener = 8;
  static constexpr uint16_t bad_transport = 9;
  static constexpr uint16_t bad_mtu = 26;
  static constexpr uint16_t rejected_by_program = 28;
  static constexpr uint16_t option_unsupported = 35;
  static constexpr uint16_t sidr_unsupported = 1;
  static constexpr uint16_t sidr_rejected = 2;

  Kind kind = Kind::none;
  uint64_t transaction = 0;
  uint32_t local_id = 0;
  uint32_t remote_id = 0;
  uint64_t service_id = 0;
  uint64_t guid = 0;
  Qpn qpn{};  // The sender's, but in a DREQ the receiver's.
  uint32_t qkey = 0;
  uint32_t starting_psn = 0;  // The first PSN that the sender expects to receive.
  uint8_t transport = 0;      // 0 for RC.
  uint8_t extended_transport = 0;
  uint8_t responder_resources = 0;
  uint8_t initiator_depth = 0;
  uint8_t retry_count = 0;
  uint8_t rnr_retry_count = 0;
  bool flow_control = false;
  bool uses_srq = false;
  uint8_t mtu = 0;
  uint8_t ack_timeout = 0;
  uint8_t response_timeout = 0;  // In an MRA, how much longer to wait.
  uint8_t max_retries = 0;
  Address local_gid{};
  Address remote_gid{};
  uint8_t traffic_class = 0;
  uint8_t hop_limit = 0;
  Subject subject = Subject::req;
  uint16_t reason = 0;  // Of a REJ, or the status of a SIDR REP.
  std::array<std::byte, 224> private_storage{};

  // The private data, whose size depends on `kind`.
  Bytes private_data();
  ConstBytes private_data() const { return const_cast<CmMessage&>(*this).private_data(); }
  bool has_known_kind() const { return kind >= Kind::req && kind <= Kind::sidr_rep; }
  bool opens_connection() const { return kind == Kind::req || kind == Kind::sidr_req; }
};

// Returns nothing unless the packet is a CM MAD.
std::optional<CmMessage> parse_cm(const Packet& packet);

inline constexpr size_t cm_packet_bytes = bth_bytes + deth_bytes + mad_bytes + icrc_bytes;

// The whole packet, but for its ICRC.
std::array<std::byte, cm_packet_bytes> cm_packet(const CmMessage& message);

// librdmacm's addressing: the service id holds the port space and the port, and the private data of
// a REQ or a SIDR REQ opens with this.
struct IpHeader {
  static constexpr size_t bytes = 36;

  Address source;
  Address destination;
  uint16_t source_port = 0;

  static std::optional<IpHeader> in(const CmMessage& message);
  void write_to(CmMessage& message) const;
};

constexpr uint64_t service_id_of(uint16_t space, uint16_t port) {
  return uint64_t{space} << 16 | port;
}

}  // namespace urnic::protocol
