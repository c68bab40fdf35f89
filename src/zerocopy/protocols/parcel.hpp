// What a call or a broadcast carries: a handler's id, its arguments, and a part for each buffer.
#pragma once

#include "zerocopy/protocols/lender.hpp"

namespace urnic::zerocopy::detail {

struct Parcel {
  // A part's bytes either travel with the parcel, or are lent.
  struct Part {
    size_t size = 0;
    bool is_lent = false;
    std::vector<std::byte> bytes{};
    Grant grant{};
  };

  // Takes in the buffers that fit, together, in `eager_bytes`.
  static Parcel pack(uint32_t handler, ConstBytes arguments, const std::vector<Buffer>& buffers,
                     size_t eager_bytes);
  static Parcel decode(Reader& reader);
  std::vector<std::byte> encode() const;

  size_t total_bytes() const;
  size_t lent_bytes() const;
  // Copies the parts that travelled along.
  void unpack(const std::vector<Buffer>& buffers) const;

  // Readies every lent buffer for the peer, in the peer's mode.
  Status prepare(Core& core, Rank peer, std::vector<Buffer>& buffers);

  uint32_t handler = 0;
  Mode mode = Mode::automatic;
  std::vector<std::byte> arguments;
  std::vector<Part> parts;
};

}  // namespace urnic::zerocopy::detail
