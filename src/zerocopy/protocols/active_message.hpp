// What a call or a broadcast carries: a handler's id, its arguments, and a part for each buffer.
#pragma once

#include "zerocopy/protocols/exposure_table.hpp"

namespace urnic::zerocopy::detail {

struct ActiveMessage {
  // A part is either eager, with its bytes in the message, or rendezvous, with a grant instead.
  struct Part {
    size_t size = 0;
    bool is_rendezvous = false;
    std::vector<std::byte> bytes{};
    Grant grant{};
  };

  // Copies buffers as eager parts while their total fits in `eager_bytes`.
  static ActiveMessage pack(uint32_t handler, ConstBytes arguments,
                            const std::vector<Buffer>& buffers, size_t eager_bytes);
  static ActiveMessage decode(Reader& reader);
  std::vector<std::byte> encode() const;

  size_t total_bytes() const;
  size_t rendezvous_bytes() const;
  // Copies the eager parts into their buffers.
  void unpack(const std::vector<Buffer>& buffers) const;

  // Chooses the peer's mode, and prepares every rendezvous buffer for it.
  Status prepare(Core& core, Rank peer, std::vector<Buffer>& buffers);

  uint32_t handler = 0;
  Mode mode = Mode::automatic;
  std::vector<std::byte> arguments;
  std::vector<Part> parts;
};

}  // namespace urnic::zerocopy::detail
