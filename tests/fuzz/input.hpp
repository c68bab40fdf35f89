// What the fuzz targets share. Each defines fuzz(), and aborts if an invariant is broken.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "base/bytes.hpp"

namespace urnic::fuzz {

inline void require(bool holds, const char* invariant) {
  if (holds) return;
  std::fprintf(stderr, "broken: %s\n", invariant);
  std::abort();
}

// Gives zeroes once it has run out.
class Input {
 public:
  explicit Input(ConstBytes bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }

  ConstBytes take(size_t most) {
    const ConstBytes taken = rest_.first(std::min(most, rest_.size()));
    rest_ = rest_.subspan(taken.size());
    return taken;
  }
  ConstBytes rest() { return take(SIZE_MAX); }
  void fill(Bytes into) { copy_bytes(into.data(), take(into.size())); }

  template <typename Value = uint8_t>
  Value next() {
    Value value{};
    fill(writable_bytes_of(value));
    return value;
  }

 private:
  ConstBytes rest_;
};

void fuzz(Input input);

}  // namespace urnic::fuzz
