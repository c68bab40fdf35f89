// Texts in shared state, which the owner replaces while others may be reading.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <optional>
#include <string>

namespace urnic::fabric {

// What a snapshot of a process holds: only its CQs, or all that it waits for.
enum class Inspection : uint8_t { cqs, waits };
inline constexpr size_t inspection_count = 2;

// All zeroes is an empty text.
template <size_t Capacity>
class PublishedText {
 public:
  static constexpr size_t capacity = Capacity;

  // Cuts off what does not fit.
  void publish(std::string_view text) {
    ++version_;
    size_ = static_cast<uint32_t>(text.copy(chars_.data(), Capacity));
    ++version_;
  }

  // It is odd while the text changes.
  uint32_t version() const { return version_; }
  // Returns nothing if the text is changing.
  std::optional<std::string> read() const {
    const uint32_t before = version_;
    std::string text(chars_.data(), std::min<size_t>(size_, Capacity));
    if (before % 2 != 0 || version_ != before) return std::nullopt;
    return text;
  }

 private:
  std::atomic<uint32_t> version_;
  std::atomic<uint32_t> size_;
  std::array<char, Capacity> chars_;
};

}  // namespace urnic::fabric
