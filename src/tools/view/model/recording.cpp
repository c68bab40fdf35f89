#include "tools/view/model/recording.hpp"

#include <algorithm>

namespace urnic::view {
namespace {

constexpr size_t word_bytes = 4;

}  // namespace

uint32_t Story::add(const Connection& connection) {
  connections.push_back(connection);
  return static_cast<uint32_t>(connections.size() - 1);
}

uint32_t Story::untraced_party(const Address& address) {
  const auto place = std::lower_bound(
      untraced_.begin(), untraced_.end(), address,
      [](const auto& known, const Address& wanted) { return known.first < wanted; });
  if (place != untraced_.end() && place->first == address) return place->second;
  const auto index = static_cast<uint32_t>(parties.size());
  parties.push_back({.name = address.text()});
  untraced_.insert(place, {address, index});
  return index;
}

int64_t Story::keep_text(std::string_view text) {
  if (texts.empty() || texts.back() != text) texts.emplace_back(text);
  return std::ssize(texts) - 1;
}

void Story::keep_headers(Step& step, ConstBytes bytes) {
  step.headers = static_cast<uint32_t>(headers.size() / word_bytes);
  step.header_bytes = static_cast<uint8_t>(bytes.size());
  headers.insert(headers.end(), bytes.begin(), bytes.end());
  headers.resize(round_up(headers.size(), word_bytes));
}

ConstBytes Story::headers_of(const Step& step) const {
  return ConstBytes(headers).subspan(step.headers * word_bytes, step.header_bytes);
}

const Party& Story::party_of(const Op& op, Side side) const {
  const Connection& connection = connections[op.connection];
  return parties[(side == Side::requester ? connection.requester : connection.responder).party];
}

void Story::conclude() {
  const auto starts_earlier = [](const Op& left, const Op& right) {
    return left.start < right.start;
  };
  if (!std::is_sorted(ops.begin(), ops.end(), starts_earlier)) {
    std::stable_sort(ops.begin(), ops.end(), starts_earlier);
  }
  std::stable_sort(events.begin(), events.end(),
                   [](const Event& left, const Event& right) { return left.time < right.time; });

  if (!ops.empty()) origin = ops.front().start;
  if (!events.empty() && (ops.empty() || events.front().time < origin))
    origin = events.front().time;
  finish = events.empty() ? origin : events.back().time;
  for (const Op& op : ops) finish = std::max(finish, op.end);
}

}  // namespace urnic::view
