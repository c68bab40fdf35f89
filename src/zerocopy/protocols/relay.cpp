#include "zerocopy/protocols/relay.hpp"

#include <algorithm>

namespace urnic::zerocopy::detail {
namespace {

// A shorter chunk is not worth a context switch.
constexpr size_t min_yield_bytes = 128 << 10;

}  // namespace

Relay::Relay(Core& core, ExposureTable& exposures, std::shared_ptr<const Tree> tree,
             const BroadcastOffer& header, ActiveMessage payload, Rank parent)
    : core_(core),
      exposures_(exposures),
      tree_(std::move(tree)),
      header_(header),
      payload_(std::move(payload)),
      parent_(parent),
      total_(payload_.rendezvous_bytes()),
      available_(std::min<size_t>(header.available, total_)),
      report_{header.number, header.root} {}

void Relay::start_at_root(std::vector<Buffer> buffers) {
  buffers_ = std::move(buffers);
  placed_ = true;
  fetched_ = total_;
  advance();
}

void Relay::place(Status status, std::vector<Buffer> buffers) {
  if (failure_ != Status::ok) return;
  if (status != Status::ok) {
    report_.declined = !forwarded_ && total_ != 0;
    own_failure_ = status;
  } else {
    buffers_ = std::move(buffers);
    payload_.unpack(buffers_);
    placed_ = true;
  }
  schedule();
}

void Relay::mark_handled() {
  handled_ = true;
  schedule();
}

void Relay::fail(Status why) {
  if (failure_ == Status::ok) failure_ = why;
  schedule();
}

void Relay::schedule() {
  if (std::exchange(scheduled_, true)) return;
  core_.scheduler.defer([self = shared_from_this()] {
    self->scheduled_ = false;
    self->advance();
  });
}

void Relay::advance() {
  if (finished_) return;
  const bool has_failed = failure_ != Status::ok;
  // A broadcast that is wholly eager is forwarded without waiting for this rank's buffers.
  if ((placed_ || total_ == 0 || has_failed) && report_.declined == 0 &&
      !std::exchange(forwarded_, true)) {
    adopt_children_of(core_.job.self);
  }
  if (has_failed) {
    for (const auto& [rank, child] : children_) {
      if (child.is_offered && !child.is_aborted && !child.has_acknowledged) offer(rank);
    }
  }

  if (fetching_) return;
  for (const Rank rank : std::exchange(former_parents_, {}))
    acknowledge(core_.network, rank, report_);
  if (!has_landed() && !has_failed && own_failure_ == Status::ok) {
    if (placed_ && fetched_ < available_ && parent_ != any_rank) fetch_chunk();
    return;
  }
  if (parent_ != any_rank && total_ != 0 && !std::exchange(sent_fetched_, true)) {
    core_.network.send(parent_, Type::broadcast_fetched, report_);
  }

  const auto holds = [](const auto& entry) { return entry.second.holds_buffers; };
  if (std::ranges::any_of(children_, holds)) return;
  if (!std::exchange(released_, true)) {
    buffers_.clear();
    const Status own = own_failure_ != Status::ok ? own_failure_ : failure_;
    if (!has_landed()) record_failure(core_.job.self, own);
    hooks_.released(has_landed() && header_.root != core_.job.self ? Status::ok : own);
  }

  const auto has_acknowledged = [](const auto& entry) { return entry.second.has_acknowledged; };
  if (!handled_ || !std::ranges::all_of(children_, has_acknowledged)) return;
  finished_ = true;
  if (parent_ != any_rank) core_.network.send(parent_, Type::broadcast_ack, report_);
  std::exchange(hooks_, {}).finished(report_);
}

void Relay::fetch_chunk() {
  for (; !payload_.parts[part_].is_rendezvous || part_offset_ == payload_.parts[part_].size;
       ++part_) {
    part_offset_ = 0;
  }
  const ActiveMessage::Part& part = payload_.parts[part_];
  // The whole buffer is registered once, not chunk by chunk.
  if (const Status status = core_.prepare(buffers_[part_], parent_, payload_.mode);
      status != Status::ok) {
    return fail(status);
  }
  const size_t size =
      std::min({part.size - part_offset_, available_ - fetched_, core_.options.chunk_bytes});
  fetching_ = true;
  core_.transfer(parent_, payload_.mode, Direction::get, buffers_[part_].part(part_offset_, size),
                 part.grant, part_offset_,
                 std::bind_front(&Relay::on_chunk, shared_from_this(), parent_, size));
}

void Relay::on_chunk(Rank source, size_t size, Status status) {
  assert(fetching_ && fetched_ + size <= total_);
  fetching_ = false;
  if (status == Status::ok) {
    fetched_ += size;
    part_offset_ += size;
    const BroadcastUpdate update{.number = header_.number, .root = root(), .available = fetched_};
    for (const auto& [rank, child] : children_) {
      if (!child.loans.empty()) core_.network.send(rank, Type::broadcast_more, update);
    }
    // Yielding lets local peers copy the chunk while it is still in the CPU's cache.
    if (size >= min_yield_bytes) core_.progress.yield_if_oversubscribed();
  } else if (status != Status::peer_failed && status != Status::stale) {
    fail(status);
  } else if (source == parent_) {
    former_parents_.push_back(source);
    lose_parent();
  }
  advance();
}

// An ancestor also detects the parent's failure, and then offers the broadcast again.
void Relay::lose_parent() {
  const bool was_root = std::exchange(parent_, any_rank) == header_.root;
  if (fetched_ == total_) return;
  if (was_root || core_.network.has_failed(header_.root)) return fail(Status::peer_failed);
  core_.network.watch(header_.root);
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
                          self->schedule();
                        });
  }
}

void Relay::offer(Rank rank) {
  Child& child = children_.at(rank);
  BroadcastOffer header = header_;
  header.available = fetched_;
  ActiveMessage payload = payload_;
  Status status = failure_;
  // A child that is adopted after the buffers were released cannot get the data.
  if (status == Status::ok && total_ != 0) {
    status = released_ ? Status::peer_failed : payload.prepare(core_, rank, buffers_);
  }
  header.status = status;
  child.is_offered = true;
  if (status != Status::ok) {
    child.is_aborted = true;
    if (child.loans.empty()) end_loans(child);
    return core_.network.send(rank, Type::broadcast_offer, header);
  }
  for (size_t index = 0; index < payload.parts.size(); ++index) {
    if (!payload.parts[index].is_rendezvous) continue;
    child.loans.push_back(
        exposures_.open_loan(buffers_[index], Direction::get, rank, [](const auto&) {}));
    payload.parts[index].grant = exposures_.grant(child.loans.back(), rank);
  }
  core_.network.send(rank, Type::broadcast_offer, header, payload.encode());
}

void Relay::end_loans(Child& child) {
  for (const uint64_t loan : std::exchange(child.loans, {})) exposures_.end(loan, {});
  child.holds_buffers = false;
}

void Relay::lose_child(Rank rank) {
  Child& child = children_.at(rank);
  if (std::exchange(child.has_acknowledged, true)) return;
  end_loans(child);
  record_failure(rank, Status::peer_failed);
  adopt_children_of(rank);
}

void Relay::record_failure(Rank rank, Status status) {
  if (report_.outcome != Status::ok || status == Status::ok) return;
  report_.outcome = status;
  report_.failed_rank = rank;
}

void Relay::acknowledge(Network& network, Rank rank, const BroadcastUpdate& update) {
  network.send(rank, Type::broadcast_fetched, update);
  network.send(rank, Type::broadcast_ack, update);
}

void Relay::on_offer(Rank from, const BroadcastOffer& offer, const ActiveMessage& payload) {
  schedule();
  if (from != parent_) {
    // The offer is stale: it comes from a rank that an ancestor has replaced as the parent.
    if (parent_ != any_rank && !tree_->is_above(from, parent_)) {
      return former_parents_.push_back(from);
    }
    if (parent_ != any_rank) former_parents_.push_back(parent_);
    std::erase(former_parents_, from);
    parent_ = from;
    sent_fetched_ = false;
  }
  if (offer.status != Status::ok) {
    // A rank that has all the data still serves its children, unless the root has cancelled.
    if (fetched_ < total_ || offer.status != Status::peer_failed) fail(offer.status);
    return;
  }
  if (failure_ != Status::ok) return;
  const auto shape = [](const auto& part) { return std::pair(part.size, part.is_rendezvous); };
  if (!std::ranges::equal(payload.parts, payload_.parts, {}, shape, shape)) throw Malformed{};
  payload_ = payload;
  available_ = std::min<size_t>(offer.available, total_);
}

void Relay::on_update(Rank from, Type type, const BroadcastUpdate& update) {
  schedule();
  if (type == Type::broadcast_more) {
    if (from == parent_) available_ = std::min<size_t>(update.available, total_);
    return;
  }
  const auto child = children_.find(from);
  if (child == children_.end() || child->second.has_acknowledged) return;
  end_loans(child->second);
  if (update.declined != 0) adopt_children_of(from);
  if (type != Type::broadcast_ack) return;
  record_failure(update.failed_rank, update.outcome);
  child->second.has_acknowledged = true;
}

void Relay::on_failure(Rank peer) {
  if (children_.contains(peer)) lose_child(peer);
  if (peer == parent_) lose_parent();
  if (peer == header_.root && parent_ == any_rank && fetched_ < total_) fail(Status::peer_failed);
  schedule();
}

}  // namespace urnic::zerocopy::detail
