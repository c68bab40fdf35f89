// Cursors over big-endian fields. They have one interface, so that a header's layout is written
// once and serves both directions. The caller has checked the length.
#pragma once

#include "base/bytes.hpp"

namespace urnic::protocol {

class FieldReader {
 public:
  static constexpr bool reads = true;

  explicit FieldReader(const std::byte* start) : at_(start) {}

  template <size_t Width, typename Value>
  FieldReader& field(Value& value) {
    value = static_cast<Value>(load_big<Width>(at_));
    return skip(Width);
  }
  FieldReader& skip(size_t count) {
    at_ += count;
    return *this;
  }

 private:
  const std::byte* at_;
};

class FieldWriter {
 public:
  static constexpr bool reads = false;

  explicit FieldWriter(std::byte* start) : at_(start) {}

  template <size_t Width, typename Value>
  FieldWriter& field(Value value) {
    store_big<Width>(at_, static_cast<uint64_t>(value));
    at_ += Width;
    return *this;
  }
  FieldWriter& bytes(ConstBytes from) {
    copy_bytes(at_, from);
    at_ += from.size();
    return *this;
  }
  // Reserved fields are zero.
  FieldWriter& skip(size_t count) {
    std::memset(at_, 0, count);
    at_ += count;
    return *this;
  }

 private:
  std::byte* at_;
};

}  // namespace urnic::protocol
