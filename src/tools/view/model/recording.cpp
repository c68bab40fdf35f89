#include "tools/view/model/recording.hpp"

#include <algorithm>
#include <cassert>

namespace urnic::view {
namespace {

constexpr size_t word_bytes = 4;

}  // namespace

void Step::merge_arrival(const Step& arrival) {
  arrived = std::max(arrival.time, time);
  discard = arrival.discard;
  failure = arrival.failure;
  flags |= arrival.flags & checked;
}

uint32_t Recording::add(const Connection& connection) {
  assert(connection.requester.party < parties.size());
  assert(connection.responder.party < parties.size());
  connections.push_back(connection);
  return static_cast<uint32_t>(connections.size() - 1);
}

uint32_t Recording::untraced_party(const Address& address) {
  const auto [known, is_new] = untraced_.try_emplace(address, parties.size());
  if (is_new) parties.push_back({.name = address.text()});
  return known->second;
}

uint32_t Recording::party_with_lid(uint16_t lid) {
  const auto [known, is_new] = lids_.try_emplace(lid, parties.size());
  if (is_new) parties.push_back({.name = "LID " + std::to_string(lid)});
  return known->second;
}

int64_t Recording::store_text(std::string_view text) {
  if (texts.empty() || texts.back() != text) texts.emplace_back(text);
  return std::ssize(texts) - 1;
}

void Recording::store_headers(Step& step, ConstBytes bytes) {
  assert(bytes.size() <= UINT8_MAX);
  step.headers = static_cast<uint32_t>(headers.size() / word_bytes);
  step.header_bytes = static_cast<uint8_t>(bytes.size());
  headers.insert(headers.end(), bytes.begin(), bytes.end());
  headers.resize(round_up(headers.size(), word_bytes));
}

ConstBytes Recording::headers_of(const Step& step) const {
  return ConstBytes(headers).subspan(step.headers * word_bytes, step.header_bytes);
}

const Party& Recording::party_of(const Op& op, Side side) const {
  return parties[connections[op.connection].end(side).party];
}

void Recording::sort_by_time() {
  if (!std::ranges::is_sorted(ops, {}, &Op::start)) std::ranges::stable_sort(ops, {}, &Op::start);
  std::ranges::stable_sort(events, {}, &Event::time);

  if (!ops.empty()) origin = ops.front().start;
  if (!events.empty() && (ops.empty() || events.front().time < origin))
    origin = events.front().time;
  finish = events.empty() ? origin : events.back().time;
  for (const Op& op : ops) finish = std::max(finish, op.end);
}

}  // namespace urnic::view
