#include "zerocopy/transport/replay.hpp"

namespace urnic::zerocopy::detail {
namespace {

// These bound what a sender keeps of the messages that have arrived.
constexpr uint64_t messages_per_ack = 64;
constexpr size_t bytes_per_ack = 64 << 10;

}  // namespace

[[gnu::noinline]] void Replay::keep(Type type, ConstBytes header, ConstBytes body) {
  std::vector<std::byte>& bytes = kept_.emplace_back(Kept{type}).bytes;
  bytes.reserve(header.size() + body.size());
  append(bytes, header);
  append(bytes, body);
}

void Replay::on_ack(uint64_t count) {
  if (count > first_kept_ + kept_.size()) throw Malformed{};
  for (; first_kept_ < count; ++first_kept_) kept_.pop_front();
}

void Replay::resend(Link& link) const {
  link.send(Type::replay_from, raw_bytes(first_kept_));
  for (const Kept& message : kept_) link.send(message.type, message.bytes);
}

void Replay::on_replay_from(Link& link, uint64_t number) const {
  if (number > received_) throw Malformed{};
  link.next_number = number;
}

[[gnu::noinline]] bool Replay::is_new(Link& link, size_t bytes, Link* replies) {
  if (link.next_number++ < received_) return false;
  unacknowledged_bytes_ += bytes;
  if (++received_ % messages_per_ack != 0 && unacknowledged_bytes_ < bytes_per_ack) return true;
  unacknowledged_bytes_ = 0;
  if (replies != nullptr) replies->send(Type::replay_ack, raw_bytes(received_));
  return true;
}

}  // namespace urnic::zerocopy::detail
