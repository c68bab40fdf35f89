#include "zerocopy/protocols/rounds.hpp"

namespace urnic::zerocopy::detail {
namespace {

constexpr Rank fan_out = 4;

}  // namespace

Rounds::Rounds(Core& core, Type up, Type down, std::function<bool()> is_idle)
    : core_(core),
      up_(up),
      down_(down),
      is_idle_(std::move(is_idle)),
      parent_(core.job.self == 0 ? any_rank : (core.job.self - 1) / fan_out) {
  for (Rank index = 1; index <= fan_out; ++index) {
    const Rank child = core.job.is_open ? any_rank : core.job.self * fan_out + index;
    if (core.job.contains(child)) children_.emplace(child, std::nullopt);
  }
  core.network.route<Counts, &Rounds::on_up>(up, this);
  core.network.route<Counts, &Rounds::on_down>(down, this);
  core.network.on_failure([this](Rank peer) { on_failure(peer); });
}

void Rounds::enter(const OperationPtr& operation) {
  entered_.push_back(operation);
  // An abort ends only the program's wait. The round continues, to keep the ranks in step.
  operation->abort = [this, operation](Status why) { core_.scheduler.finish(operation, why); };
  for (const auto& [child, counts] : children_) core_.network.watch(child);
  advance();
}

std::optional<Rounds::Counts> Rounds::gather() const {
  Counts sum{core_.network.sent(), core_.network.received()};
  for (const auto& [child, counts] : children_) {
    if (!counts && !core_.network.has_failed(child)) return std::nullopt;
    const Counts part = counts.value_or(Counts{.failed = child});
    sum.sent += part.sent;
    sum.received += part.received;
    if (part.failed != any_rank) sum.failed = part.failed;
  }
  if (parent_ != any_rank && core_.network.has_failed(parent_)) sum.failed = parent_;
  if (sum.failed != any_rank || !is_idle_) return sum;
  // In a job of one rank, rounds would otherwise repeat forever without polling for its messages.
  const bool awaits_itself = core_.job.size() == 1 && sum.sent != sum.received;
  return is_idle_() && !awaits_itself ? std::optional(sum) : std::nullopt;
}

bool Rounds::advance() {
  bool worked = false;
  for (; !entered_.empty() && !reported_; worked = true) {
    const std::optional<Counts> counts = gather();
    if (!counts) break;
    if (parent_ == any_rank || core_.network.has_failed(parent_)) {
      decide(*counts);
    } else {
      reported_ = true;
      core_.network.send(parent_, up_, *counts);
    }
  }
  return worked;
}

void Rounds::decide(Counts counts) {
  const bool is_quiet =
      previous_ && previous_->received == counts.sent && counts.sent == counts.received;
  counts.again = is_idle_ && counts.failed == any_rank && !is_quiet;
  previous_ = counts.again != 0 ? std::optional(counts) : std::nullopt;
  release(counts);
}

void Rounds::release(const Counts& outcome) {
  assert(!entered_.empty());
  reported_ = false;
  for (auto& [child, counts] : children_) {
    if (std::exchange(counts, std::nullopt)) core_.network.send(child, down_, outcome);
  }
  if (outcome.again != 0) return;
  const OperationPtr operation = std::move(entered_.front());
  entered_.pop_front();
  if (!operation->finished) operation->result->peer = outcome.failed;
  core_.scheduler.finish(operation, outcome.failed == any_rank ? Status::ok : Status::peer_failed);
}

void Rounds::on_up(Message& message, const Counts& counts) {
  const auto child = children_.find(message.from);
  if (child == children_.end() || child->second) throw Malformed{};
  child->second = counts;
  advance();
}

void Rounds::on_down(Message& message, const Counts& outcome) {
  if (message.from != parent_ || !reported_) throw Malformed{};
  release(outcome);
  advance();
}

void Rounds::on_failure(Rank peer) {
  if (peer == any_rank) {
    for (const OperationPtr& operation : std::exchange(entered_, {})) {
      core_.scheduler.finish(operation, Status::closed);
    }
    return;
  }
  if (peer == parent_ && reported_) release({.failed = peer});
  advance();
}

}  // namespace urnic::zerocopy::detail
