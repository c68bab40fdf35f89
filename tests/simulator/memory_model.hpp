// What requests do to memory, whichever transport carries them.
#pragma once

#include <algorithm>
#include <vector>

#include "base/request.hpp"

namespace urnic::sim {

inline bool overlap(const Request& left, const Request& right) {
  return left.address < right.address + right.length && right.address < left.address + left.length;
}

inline bool changes_target(const Request& request) {
  return request.operation != Operation::send && request.operation != Operation::read;
}

inline void apply(const Request& request, ConstBytes payload, std::vector<std::byte>& memory) {
  if (!changes_target(request)) return;
  std::byte* place = memory.data() + request.address;
  if (!is_atomic(request.operation)) return copy_bytes(place, payload);
  uint64_t word = 0;
  std::memcpy(&word, place, sizeof word);
  if (request.operation == Operation::fetch_add) word += request.operand;
  if (request.operation == Operation::compare_swap && word == request.compare)
    word = request.operand;
  copy_bytes(place, bytes_of(word));
}

inline bool same(ConstBytes left, ConstBytes right) {
  return left.size() == right.size() &&
         (left.empty() || std::memcmp(left.data(), right.data(), left.size()) == 0);
}

// Whether `actual` is `before` with only a front part of a WRITE done.
inline bool is_partly_written(ConstBytes actual, ConstBytes before, const Request& request,
                              ConstBytes payload) {
  if (request.operation != Operation::write ||
      !same(actual.first(request.address), before.first(request.address))) {
    return false;
  }
  const auto landed = std::ranges::mismatch(payload, actual.subspan(request.address)).in1;
  const size_t end = request.address + static_cast<size_t>(landed - payload.begin());
  return same(actual.subspan(end), before.subspan(end));
}

}  // namespace urnic::sim
