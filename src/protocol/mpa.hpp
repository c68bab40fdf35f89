// The MPA request and reply that open an iWARP stream: RFC 5044, and revision 2 from RFC 6581.
#pragma once

#include "base/bytes.hpp"

namespace urnic::protocol {

inline constexpr size_t mpa_header_bytes = 20;
inline constexpr size_t max_mpa_private_bytes = 512;

struct MpaFrame {
  enum class Kind : bool { request, reply };

  // The zero-length messages that can serve as the ready-to-receive (RTR) indication.
  static constexpr uint8_t rtr_send = 1;
  static constexpr uint8_t rtr_write = 2;
  static constexpr uint8_t rtr_read = 4;
  // An IRD or ORD which says that the programs agree on the depth by themselves.
  static constexpr uint16_t unnegotiated = 0x3fff;

  Kind kind = Kind::request;
  uint8_t revision = 2;
  bool wants_markers = false;
  bool wants_crcs = true;
  bool rejects = false;
  // Whether the frame has the next four fields.
  bool is_enhanced = true;
  uint16_t ird = 0;  // How many READs and atomics the sender serves at once.
  uint16_t ord = 0;  // How many it may have outstanding.
  bool peer_to_peer = false;
  uint8_t rtr_messages = 0;
  ConstBytes private_data{};

  size_t size() const { return mpa_header_bytes + (is_enhanced ? 4 : 0) + private_data.size(); }
};

enum class MpaParse : uint8_t { whole, partial, invalid };

// Parses the frame at the start of a stream. A wrong key is `invalid` from its first wrong byte.
MpaParse parse_mpa(ConstBytes stream, MpaFrame::Kind kind, MpaFrame& frame);

// `out` has the frame's size.
void write_mpa(const MpaFrame& frame, Bytes out);

}  // namespace urnic::protocol
