#include "zerocopy/protocols/relay.hpp"

#include <algorithm>

namespace urnic::zerocopy::detail {
namespace {

// A shorter copy is not worth a switch of processes.
constexpr size_t min_turn_bytes = 128 << 10;

}  // namespace

Relay::Relay(Core& core, Lender& lender, std::shared_ptr<const Tree> tree,
             const BroadcastOffer& head, Parcel parcel, Rank parent)
    : core_(core),
      lender_(lender),
      tree_(std::move(tree)),
      head_(head),
      parcel_(std::move(parcel)),
      parent_(parent),
      total_(parcel_.lent_bytes()),
      available_(std::min<size_t>(head.available, total_)),
      report_{head.number, head.root} {}

void Relay::start_at_root(std::vector<Buffer> buffers) {
  buffers_ = std::move(buffers);
  placed_ = true;
  have_ = total_;
  advance();
}

void Relay::place(Status status, std::vector<Buffer> buffers) {
  if (failure_ != Status::ok) return;
  if (status != Status::ok) {
    report_.declined = !forwarded_ && total_ != 0;
    own_failure_ = status;
  } else {
    buffers_ = std::move(buffers);
    parcel_.unpack(buffers_);
    placed_ = true;
  }
  nudge();
}

void Relay::mark_handled() {
  handled_ = true;
  nudge();
}

void Relay::fail(Status why) {
  if (failure_ == Status::ok) failure_ = why;
  nudge();
}

void Relay::nudge() {
  if (std::exchange(nudged_, true)) return;
  core_.scheduler.defer([self = shared_from_this()] {
    self->nudged_ = false;
    self->advance();
  });
}

void Relay::advance() {
  if (finished_) return;
  const bool has_failed = failure_ != Status::ok;
  // What travels with the offer need not wait for this rank's buffers.
  if ((placed_ || total_ == 0 || has_failed) && report_.declined == 0 &&
      !std::exchange(forwarded_, true)) {
    adopt_children_of(core_.roster.rank);
  }
  if (has_failed) {
    for (const auto& [rank, child] : children_) {
      if (child.is_offered && !child.is_aborted && !child.has_acknowledged) offer(rank);
    }
  }

  if (fetching_) return;
  for (const Rank rank : std::exchange(former_parents_, {})) dismiss(core_.network, rank, report_);
  if (!has_landed() && !has_failed && own_failure_ == Status::ok) {
    if (placed_ && have_ < available_ && parent_ != any_rank) fetch_chunk();
    return;
  }
  if (parent_ != any_rank && total_ != 0 && !std::exchange(told_parent_, true)) {
    core_.network.send(parent_, Type::broadcast_fetched, report_);
  }

  const auto holds = [](const auto& entry) { return entry.second.holds_buffers; };
  if (std::ranges::any_of(children_, holds)) return;
  if (!std::exchange(released_, true)) {
    buffers_.clear();
    const Status own = own_failure_ != Status::ok ? own_failure_ : failure_;
    if (!has_landed()) blame(core_.roster.rank, own);
    hooks_.released(has_landed() && head_.root != core_.roster.rank ? Status::ok : own);
  }

  const auto has_acknowledged = [](const auto& entry) { return entry.second.has_acknowledged; };
  if (!handled_ || !std::ranges::all_of(children_, has_acknowledged)) return;
  finished_ = true;
  if (parent_ != any_rank) core_.network.send(parent_, Type::broadcast_ack, report_);
  std::exchange(hooks_, {}).finished(report_);
}

void Relay::fetch_chunk() {
  for (; !parcel_.parts[part_].is_lent || part_offset_ == parcel_.parts[part_].size; ++part_) {
    part_offset_ = 0;
  }
  const Parcel::Part& part = parcel_.parts[part_];
  // The whole buffer is registered once, not chunk by chunk.
  if (const Status status = core_.prepare(buffers_[part_], parent_, parcel_.mode);
      status != Status::ok) {
    return fail(status);
  }
  const size_t size =
      std::min({part.size - part_offset_, available_ - have_, core_.options.chunk_bytes});
  fetching_ = true;
  core_.move(parent_, parcel_.mode, Direction::get, buffers_[part_].part(part_offset_, size),
             part.grant, part_offset_,
             std::bind_front(&Relay::on_chunk, shared_from_this(), parent_, size));
}

void Relay::on_chunk(Rank source, size_t size, Status status) {
  fetching_ = false;
  if (status == Status::ok) {
    have_ += size;
    part_offset_ += size;
    for (const auto& [rank, child] : children_) {
      if (child.loans.empty()) continue;
      core_.network.send(
          rank, Type::broadcast_more,
          BroadcastNews{.number = head_.number, .root = head_.root, .available = have_});
    }
    // The ranks of this host then copy a chunk while it is still in the cache.
    if (size >= min_turn_bytes) core_.driver.take_turns();
  } else if (status != Status::peer_failed && status != Status::stale) {
    fail(status);
  } else if (source == parent_) {
    former_parents_.push_back(source);
    lose_parent();
  }
  advance();
}

// An ancestor will notice too, and offer again.
void Relay::lose_parent() {
  const bool was_root = std::exchange(parent_, any_rank) == head_.root;
  if (have_ == total_) return;
  if (was_root || core_.network.has_failed(head_.root)) return fail(Status::peer_failed);
  core_.network.watch(head_.root);
  core_.scheduler.at(Clock::now() + 3 * core_.options.peer_timeout, [weak = weak_from_this()] {
    const std::shared_ptr<Relay> self = weak.lock();
    if (self && self->parent_ == any_rank && !self->has_landed()) self->fail(Status::peer_failed);
  });
}

void Relay::adopt_children_of(Rank parent) {
  for (const Rank rank : tree_->children(parent)) {
    if (!children_.try_emplace(rank, Child{.holds_buffers = total_ != 0 && !released_}).second) {
      continue;
    }
    core_.network.admit(rank, Lane::unlimited, {},
                        [self = shared_from_this(), rank](Status status) {
                          status == Status::ok ? self->offer(rank) : self->lose_child(rank);
                          self->nudge();
                        });
  }
}

void Relay::offer(Rank rank) {
  Child& child = children_.at(rank);
  BroadcastOffer head = head_;
  head.available = have_;
  Parcel parcel = parcel_;
  Status status = failure_;
  // An orphan that is found after the buffers were let go has to miss out.
  if (status == Status::ok && total_ != 0) {
    status = released_ ? Status::peer_failed : parcel.prepare(core_, rank, buffers_);
  }
  head.status = status;
  child.is_offered = true;
  if (status != Status::ok) {
    child.is_aborted = true;
    if (child.loans.empty()) let_go(child);
    return core_.network.send(rank, Type::broadcast_offer, head);
  }
  for (size_t index = 0; index < parcel.parts.size(); ++index) {
    if (!parcel.parts[index].is_lent) continue;
    child.loans.push_back(lender_.lend(buffers_[index], Direction::get, rank, [](const auto&) {}));
    parcel.parts[index].grant = lender_.grant(child.loans.back(), rank);
  }
  core_.network.send(rank, Type::broadcast_offer, head, parcel.encode());
}

void Relay::let_go(Child& child) {
  for (const uint64_t loan : std::exchange(child.loans, {})) lender_.end(loan, {});
  child.holds_buffers = false;
}

void Relay::lose_child(Rank rank) {
  Child& child = children_.at(rank);
  if (std::exchange(child.has_acknowledged, true)) return;
  let_go(child);
  blame(rank, Status::peer_failed);
  adopt_children_of(rank);
}

void Relay::blame(Rank rank, Status status) {
  if (report_.verdict != Status::ok || status == Status::ok) return;
  report_.verdict = status;
  report_.culprit = rank;
}

void Relay::dismiss(Network& network, Rank rank, const BroadcastNews& news) {
  network.send(rank, Type::broadcast_fetched, news);
  network.send(rank, Type::broadcast_ack, news);
}

void Relay::on_offer(Rank from, const BroadcastOffer& offer, const Parcel& parcel) {
  nudge();
  if (from != parent_) {
    // This one is late, from a rank that an ancestor has given up.
    if (parent_ != any_rank && !tree_->is_above(from, parent_)) {
      return former_parents_.push_back(from);
    }
    if (parent_ != any_rank) former_parents_.push_back(parent_);
    std::erase(former_parents_, from);
    parent_ = from;
    told_parent_ = false;
  }
  if (offer.status != Status::ok) {
    // Those below can still have it from here, unless the root has called it off.
    if (have_ < total_ || offer.status != Status::peer_failed) fail(offer.status);
    return;
  }
  if (failure_ != Status::ok) return;
  const auto shape = [](const Parcel::Part& part) { return std::pair(part.size, part.is_lent); };
  if (!std::ranges::equal(parcel.parts, parcel_.parts, {}, shape, shape)) throw Malformed{};
  parcel_ = parcel;
  available_ = std::min<size_t>(offer.available, total_);
}

void Relay::on_news(Rank from, Type type, const BroadcastNews& news) {
  nudge();
  if (type == Type::broadcast_more) {
    if (from == parent_) available_ = std::min<size_t>(news.available, total_);
    return;
  }
  const auto child = children_.find(from);
  if (child == children_.end() || child->second.has_acknowledged) return;
  let_go(child->second);
  if (news.declined != 0) adopt_children_of(from);
  if (type != Type::broadcast_ack) return;
  blame(news.culprit, news.verdict);
  child->second.has_acknowledged = true;
}

void Relay::on_failure(Rank peer) {
  if (children_.contains(peer)) lose_child(peer);
  if (peer == parent_) lose_parent();
  if (peer == head_.root && parent_ == any_rank && have_ < total_) fail(Status::peer_failed);
  nudge();
}

}  // namespace urnic::zerocopy::detail
