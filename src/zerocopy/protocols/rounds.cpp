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
      parent_(core.roster.rank == 0 ? any_rank : (core.roster.rank - 1) / fan_out) {
  for (Rank place = 1; place <= fan_out; ++place) {
    const Rank child = core.roster.rank * fan_out + place;
    if (core.roster.contains(child)) children_.emplace(child, std::nullopt);
  }
  core.network.route<Tally, &Rounds::on_up>(up, this);
  core.network.route<Tally, &Rounds::on_down>(down, this);
  core.network.on_failure([this](Rank peer) { on_failure(peer); });
}

void Rounds::enter(const OperationPtr& operation) {
  entered_.push_back(operation);
  // Only the program stops waiting. The round goes on, or the ranks would fall out of step.
  operation->abort = [this, operation](Status why) { core_.scheduler.finish(operation, why); };
  for (const auto& [child, tally] : children_) core_.network.watch(child);
  advance();
}

std::optional<Rounds::Tally> Rounds::gather() const {
  Tally sum{core_.network.sent(), core_.network.received()};
  for (const auto& [child, tally] : children_) {
    if (!tally && !core_.network.has_failed(child)) return std::nullopt;
    const Tally part = tally.value_or(Tally{.failed = child});
    sum.sent += part.sent;
    sum.received += part.received;
    if (part.failed != any_rank) sum.failed = part.failed;
  }
  if (parent_ != any_rank && core_.network.has_failed(parent_)) sum.failed = parent_;
  if (sum.failed != any_rank || !is_idle_) return sum;
  // Alone, a rank would go round and round without ever taking its own messages.
  const bool awaits_itself = core_.roster.size() == 1 && sum.sent != sum.received;
  return is_idle_() && !awaits_itself ? std::optional(sum) : std::nullopt;
}

bool Rounds::advance() {
  bool worked = false;
  for (; !entered_.empty() && !reported_; worked = true) {
    const std::optional<Tally> tally = gather();
    if (!tally) break;
    if (parent_ == any_rank || core_.network.has_failed(parent_)) {
      decide(*tally);
    } else {
      reported_ = true;
      core_.network.send(parent_, up_, *tally);
    }
  }
  return worked;
}

void Rounds::decide(Tally tally) {
  const bool is_quiet =
      previous_ && previous_->received == tally.sent && tally.sent == tally.received;
  tally.again = is_idle_ && tally.failed == any_rank && !is_quiet;
  previous_ = tally.again != 0 ? std::optional(tally) : std::nullopt;
  release(tally);
}

void Rounds::release(const Tally& verdict) {
  reported_ = false;
  for (auto& [child, tally] : children_) {
    if (std::exchange(tally, std::nullopt)) core_.network.send(child, down_, verdict);
  }
  if (verdict.again != 0) return;
  const OperationPtr operation = std::move(entered_.front());
  entered_.pop_front();
  if (!operation->finished) operation->result->peer = verdict.failed;
  core_.scheduler.finish(operation, verdict.failed == any_rank ? Status::ok : Status::peer_failed);
}

void Rounds::on_up(Message& message, const Tally& tally) {
  const auto child = children_.find(message.from);
  if (child == children_.end() || child->second) throw Malformed{};
  child->second = tally;
  advance();
}

void Rounds::on_down(Message& message, const Tally& verdict) {
  if (message.from != parent_ || !reported_) throw Malformed{};
  release(verdict);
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
