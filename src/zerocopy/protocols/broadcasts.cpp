#include "zerocopy/protocols/broadcasts.hpp"

namespace urnic::zerocopy::detail {
namespace {

// Broadcasts do not use windows, since the trees of different roots could deadlock on them. Instead
// each root limits how many it has in flight.
constexpr uint64_t max_in_flight = 8;
constexpr size_t max_cached_trees = 16;

size_t total_bytes(const std::vector<Buffer>& buffers) {
  size_t total = 0;
  for (const Buffer& buffer : buffers) total += buffer.memory.size();
  return total;
}

}  // namespace

Broadcasts::Broadcasts(Core& core, ExposureTable& exposures, Dispatcher& dispatcher)
    : core_(core), exposures_(exposures), dispatcher_(dispatcher) {
  core.network.route<BroadcastOffer, &Broadcasts::on_offer>(Type::broadcast_offer, this);
  for (const Type type : {Type::broadcast_more, Type::broadcast_fetched, Type::broadcast_ack}) {
    core.network.route<BroadcastUpdate, &Broadcasts::on_update>(type, this);
  }
  core.network.on_failure([this](Rank peer) { on_failure(peer); });
}

void Broadcasts::broadcast(const OperationPtr& source_free, const OperationPtr& everyone,
                           uint32_t handler, ConstBytes arguments, std::vector<Buffer> buffers) {
  if (queued_.size() >= core_.options.queue_limit) {
    core_.scheduler.finish(source_free, Status::overloaded);
    return core_.scheduler.finish(everyone, Status::overloaded);
  }
  enqueue({source_free, everyone, 0, handler, to_vector(arguments), std::move(buffers)});
}

void Broadcasts::enqueue(Queued queued) {
  const auto entry = queued_.insert(queued_.end(), std::move(queued));
  // A queued share cannot be cancelled, since the other ranks wait for its offer.
  if (entry->source_free) {
    entry->source_free->abort = entry->everyone->abort = [this, entry](Status why) {
      core_.scheduler.finish(entry->source_free, why);
      core_.scheduler.finish(entry->everyone, why);
      queued_.erase(entry);
    };
  }
  start_queued();
}

void Broadcasts::start_queued() {
  while (!queued_.empty()) {
    const auto own = relays_.lower_bound({core_.job.self, 0});
    const bool is_first = own == relays_.end() || own->first.first != core_.job.self;
    const uint64_t oldest = is_first ? next_number_ : own->first.second;
    const size_t bytes = bytes_in_flight_ + total_bytes(queued_.front().buffers);
    if (!is_first &&
        (next_number_ - oldest >= max_in_flight || bytes > core_.options.library_bytes)) {
      return;
    }
    Queued next = std::move(queued_.front());
    queued_.pop_front();
    start(std::move(next), oldest);
  }
}

void Broadcasts::start(Queued queued, uint64_t oldest) {
  assert(next_number_ - oldest < max_in_flight);
  const Key key{core_.job.self, next_number_++};
  const size_t bytes = total_bytes(queued.buffers);
  bytes_in_flight_ += bytes;
  const FanOut fan_out{core_.options.fan_out, core_.options.local_fan_out};
  const BroadcastOffer header{key.second, oldest, queued.share, 0, key.first, fan_out};
  // A share is never copied eagerly, since workers may share into the same memory.
  const size_t eager_bytes = queued.share != 0 ? 0 : core_.options.eager_bytes;
  const auto relay = relays_[key] = std::make_shared<Relay>(
      core_, exposures_, tree_for(header.root, header.fan_out), header,
      ActiveMessage::pack(queued.handler, queued.arguments, queued.buffers, eager_bytes), any_rank);

  const auto released = [=, this, source_free = queued.source_free](Status status) {
    if (source_free) core_.scheduler.finish(source_free, status, bytes);
    relays_.at(key)->mark_handled();
  };
  const auto finished = [=, this, everyone = queued.everyone](const BroadcastUpdate& report) {
    if (report.outcome != Status::ok) everyone->result->peer = report.failed_rank;
    core_.scheduler.finish(everyone, report.outcome, bytes);
    bytes_in_flight_ -= bytes;
    relays_.erase(key);
    if (!queued_.empty()) core_.scheduler.defer([this] { start_queued(); });
  };
  relay->set_hooks({released, finished});
  queued.everyone->abort = [this, key](Status why) { relays_.at(key)->fail(why); };
  if (queued.source_free) queued.source_free->abort = queued.everyone->abort;
  relay->start_at_root(std::move(queued.buffers));
}

std::shared_ptr<const Tree> Broadcasts::tree_for(Rank root, FanOut fan_out) {
  if (trees_.size() > max_cached_trees) trees_.clear();
  std::shared_ptr<const Tree>& tree = trees_[{root, fan_out}];
  if (!tree) tree = std::make_shared<Tree>(*core_.job.ranks, root, fan_out);
  return tree;
}

void Broadcasts::on_offer(Message& message, const BroadcastOffer& offer) {
  if (core_.job.is_open || !core_.job.contains(offer.root) || offer.root == core_.job.self ||
      offer.fan_out.hosts < 1 || offer.fan_out.processes < 1 ||
      offer.number - offer.oldest >= max_in_flight) {
    throw Malformed{};
  }
  auto payload = offer.status == Status::ok ? ActiveMessage::decode(message) : ActiveMessage{};

  History& history = histories_[offer.root];
  history.oldest = std::max(history.oldest, offer.oldest);
  history.finished.erase(history.finished.begin(), history.finished.lower_bound(history.oldest));
  if (const auto relay = relays_.find({offer.root, offer.number}); relay != relays_.end()) {
    relay->second->on_offer(message.from, offer, payload);
  } else if (history.finished.contains(offer.number)) {
    Relay::acknowledge(core_.network, message.from, history.finished.at(offer.number));
  } else if (offer.number < history.oldest) {
    Relay::acknowledge(core_.network, message.from, {offer.number, offer.root});
  } else {
    join(message.from, offer, std::move(payload));
  }
}

void Broadcasts::join(Rank parent, const BroadcastOffer& offer, ActiveMessage payload) {
  const Key key{offer.root, offer.number};
  const auto relay = relays_[key] = std::make_shared<Relay>(
      core_, exposures_, tree_for(offer.root, offer.fan_out), offer, std::move(payload), parent);
  const bool has_payload = offer.status == Status::ok;
  const uint64_t share = offer.share;
  const uint64_t arrival = has_payload && share == 0 ? unique_id() : 0;

  const auto released = [=, this](Status status) {
    const auto handled = [this, key] { relays_.at(key)->mark_handled(); };
    if (arrival != 0 && status == Status::ok) return dispatcher_.complete(arrival, status, handled);
    // A failed broadcast does not wait for the program to answer the offer.
    if (arrival != 0) dispatcher_.complete(arrival, status, [] {});
    if (share != 0) end_share(share, status);
    handled();
  };
  const auto finished = [this, key](const BroadcastUpdate& report) {
    histories_[key.first].finished.emplace(key.second, report);
    relays_.erase(key);
  };
  relay->set_hooks({released, finished});
  relay->schedule();

  if (!has_payload) {
    relay->fail(offer.status);
  } else if (share == 0) {
    dispatcher_.admit(arrival, offer.root, relay->payload(), false,
                      std::bind_front(&Relay::place, relay));
  } else if (share <= share_count_ && !shares_.contains(share)) {
    relay->place(Status::refused, {});
  } else {
    shares_[share].relay = relay;
    match_share(share);
  }
}

void Broadcasts::share(const OperationPtr& operation, Rank root, Buffer data) {
  const uint64_t ordinal = ++share_count_;
  if (root == core_.job.self) {
    // An offer for this share means that another rank also claims to be the root.
    if (const auto other = shares_.extract(ordinal); other && other.mapped().relay) {
      other.mapped().relay->place(Status::invalid, {});
    }
    return enqueue({nullptr, operation, ordinal, 0, {}, {std::move(data)}});
  }
  Share& share = shares_[ordinal];
  share.operation = operation;
  share.root = root;
  share.data = std::move(data);
  if (share.ended) return end_share(ordinal, *share.ended);
  if (share.relay) return match_share(ordinal);
  if (core_.network.has_failed(root)) return end_share(ordinal, Status::peer_failed);
  core_.network.watch(root);
  operation->abort = [this, ordinal](Status why) { end_share(ordinal, why); };
}

void Broadcasts::match_share(uint64_t ordinal) {
  Share& share = shares_.at(ordinal);
  if (!share.operation) return;
  share.operation->abort = nullptr;
  const ActiveMessage& payload = share.relay->payload();
  if (payload.parts.size() != 1 || share.relay->root() != share.root) {
    return share.relay->place(Status::invalid, {});
  }
  if (payload.total_bytes() > share.data.memory.size())
    return share.relay->place(Status::too_small, {});
  share.relay->place(Status::ok, {std::exchange(share.data, {}).part(0, payload.total_bytes())});
}

void Broadcasts::end_share(uint64_t ordinal, Status status) {
  if (ordinal > share_count_) {
    shares_[ordinal] = {.ended = status};
  } else if (const auto entry = shares_.extract(ordinal)) {
    const Share& share = entry.mapped();
    core_.scheduler.finish(share.operation, status,
                           share.relay ? share.relay->payload().total_bytes() : 0);
  }
}

void Broadcasts::on_update(Message& message, const BroadcastUpdate& update) {
  const auto relay = relays_.find({update.root, update.number});
  if (relay != relays_.end()) relay->second->on_update(message.from, message.type, update);
}

void Broadcasts::on_failure(Rank peer) {
  for (const auto& [key, relay] : relays_) relay->on_failure(peer);
  for (auto next = shares_.begin(); next != shares_.end();) {
    const auto& [ordinal, share] = *next++;
    if (share.operation && !share.relay && share.root == peer) {
      end_share(ordinal, Status::peer_failed);
    }
  }
}

}  // namespace urnic::zerocopy::detail
