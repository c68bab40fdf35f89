#include "zerocopy/protocols/broadcasts.hpp"

namespace urnic::zerocopy::detail {
namespace {

// Broadcasts cannot wait for windows, since trees of different roots would wait for each other.
// Instead a root has only so many under way.
constexpr uint64_t max_in_flight = 8;
constexpr size_t max_kept_trees = 16;

size_t total_bytes(const std::vector<Buffer>& buffers) {
  size_t total = 0;
  for (const Buffer& buffer : buffers) total += buffer.memory.size();
  return total;
}

}  // namespace

Broadcasts::Broadcasts(Core& core, Lender& lender, Inbox& inbox)
    : core_(core), lender_(lender), inbox_(inbox) {
  core.network.route<BroadcastOffer, &Broadcasts::on_offer>(Type::broadcast_offer, this);
  for (const Type type : {Type::broadcast_more, Type::broadcast_fetched, Type::broadcast_ack}) {
    core.network.route<BroadcastNews, &Broadcasts::on_news>(type, this);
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
  const auto place = queued_.insert(queued_.end(), std::move(queued));
  // The others wait for a share, so it has to start before it can be called off.
  if (place->source_free) {
    place->source_free->abort = place->everyone->abort = [this, place](Status why) {
      core_.scheduler.finish(place->source_free, why);
      core_.scheduler.finish(place->everyone, why);
      queued_.erase(place);
    };
  }
  start_queued();
}

void Broadcasts::start_queued() {
  while (!queued_.empty()) {
    const auto first = relays_.lower_bound({core_.roster.rank, 0});
    const bool is_alone = first == relays_.end() || first->first.first != core_.roster.rank;
    const uint64_t oldest = is_alone ? next_number_ : first->first.second;
    const size_t bytes = bytes_in_flight_ + total_bytes(queued_.front().buffers);
    if (!is_alone &&
        (next_number_ - oldest >= max_in_flight || bytes > core_.options.library_bytes)) {
      return;
    }
    Queued next = std::move(queued_.front());
    queued_.pop_front();
    start(std::move(next), oldest);
  }
}

void Broadcasts::start(Queued queued, uint64_t oldest) {
  const Key key{core_.roster.rank, next_number_++};
  const size_t bytes = total_bytes(queued.buffers);
  bytes_in_flight_ += bytes;
  const FanOut fan_out{core_.options.fan_out, core_.options.local_fan_out};
  const BroadcastOffer head{key.second, oldest, queued.share, 0, key.first, fan_out};
  // A share is never copied eagerly, since workers may share into the same memory.
  const size_t eager_bytes = queued.share != 0 ? 0 : core_.options.eager_bytes;
  const auto relay = relays_[key] = std::make_shared<Relay>(
      core_, lender_, tree_for(head.root, head.fan_out), head,
      Parcel::pack(queued.handler, queued.arguments, queued.buffers, eager_bytes), any_rank);

  const auto released = [=, this, source_free = queued.source_free](Status status) {
    if (source_free) core_.scheduler.finish(source_free, status, bytes);
    relays_.at(key)->mark_handled();
  };
  const auto finished = [=, this, everyone = queued.everyone](const BroadcastNews& report) {
    if (report.verdict != Status::ok) everyone->result->peer = report.culprit;
    core_.scheduler.finish(everyone, report.verdict, bytes);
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
  if (trees_.size() > max_kept_trees) trees_.clear();
  std::shared_ptr<const Tree>& tree = trees_[{root, fan_out}];
  if (!tree) tree = std::make_shared<Tree>(core_.roster.cards, root, fan_out);
  return tree;
}

void Broadcasts::on_offer(Message& message, const BroadcastOffer& offer) {
  if (!core_.roster.contains(offer.root) || offer.root == core_.roster.rank ||
      offer.fan_out.hosts < 1 || offer.fan_out.processes < 1 ||
      offer.number - offer.oldest >= max_in_flight) {
    throw Malformed{};
  }
  Parcel parcel = offer.status == Status::ok ? Parcel::decode(message) : Parcel{};

  History& history = histories_[offer.root];
  history.oldest = std::max(history.oldest, offer.oldest);
  history.finished.erase(history.finished.begin(), history.finished.lower_bound(history.oldest));
  if (const auto relay = relays_.find({offer.root, offer.number}); relay != relays_.end()) {
    relay->second->on_offer(message.from, offer, parcel);
  } else if (history.finished.contains(offer.number)) {
    Relay::dismiss(core_.network, message.from, history.finished.at(offer.number));
  } else if (offer.number < history.oldest) {
    Relay::dismiss(core_.network, message.from, {offer.number, offer.root});
  } else {
    join(message.from, offer, std::move(parcel));
  }
}

void Broadcasts::join(Rank parent, const BroadcastOffer& offer, Parcel parcel) {
  const Key key{offer.root, offer.number};
  const auto relay = relays_[key] = std::make_shared<Relay>(
      core_, lender_, tree_for(offer.root, offer.fan_out), offer, std::move(parcel), parent);
  const bool has_parcel = offer.status == Status::ok;
  const uint64_t share = offer.share;
  const uint64_t arrival = has_parcel && share == 0 ? fresh_id() : 0;

  const auto released = [=, this](Status status) {
    const auto handled = [this, key] { relays_.at(key)->mark_handled(); };
    if (arrival != 0 && status == Status::ok) return inbox_.conclude(arrival, status, handled);
    // A failure does not wait for the program to answer its offer.
    if (arrival != 0) inbox_.conclude(arrival, status, [] {});
    if (share != 0) end_share(share, status);
    handled();
  };
  const auto finished = [this, key](const BroadcastNews& report) {
    histories_[key.first].finished.emplace(key.second, report);
    relays_.erase(key);
  };
  relay->set_hooks({released, finished});
  relay->nudge();

  if (!has_parcel) {
    relay->fail(offer.status);
  } else if (share == 0) {
    inbox_.admit(arrival, offer.root, relay->parcel(), false,
                 std::bind_front(&Relay::place, relay));
  } else if (share <= shares_ && !seats_.contains(share)) {
    relay->place(Status::refused, {});
  } else {
    seats_[share].relay = relay;
    take_seat(share);
  }
}

void Broadcasts::share(const OperationPtr& operation, Rank root, Buffer data) {
  const uint64_t ordinal = ++shares_;
  if (root == core_.roster.rank) {
    // Another rank took itself for the root too.
    if (const auto rival = seats_.extract(ordinal); rival && rival.mapped().relay) {
      rival.mapped().relay->place(Status::invalid, {});
    }
    return enqueue({nullptr, operation, ordinal, 0, {}, {std::move(data)}});
  }
  Seat& seat = seats_[ordinal];
  seat.operation = operation;
  seat.root = root;
  seat.data = std::move(data);
  if (seat.ended) return end_share(ordinal, *seat.ended);
  if (seat.relay) return take_seat(ordinal);
  if (core_.network.has_failed(root)) return end_share(ordinal, Status::peer_failed);
  core_.network.watch(root);
  operation->abort = [this, ordinal](Status why) { end_share(ordinal, why); };
}

void Broadcasts::take_seat(uint64_t ordinal) {
  Seat& seat = seats_.at(ordinal);
  if (!seat.operation) return;
  seat.operation->abort = nullptr;
  const Parcel& parcel = seat.relay->parcel();
  if (parcel.parts.size() != 1 || seat.relay->root() != seat.root) {
    return seat.relay->place(Status::invalid, {});
  }
  if (parcel.total_bytes() > seat.data.memory.size())
    return seat.relay->place(Status::too_small, {});
  seat.relay->place(Status::ok, {std::exchange(seat.data, {}).part(0, parcel.total_bytes())});
}

void Broadcasts::end_share(uint64_t ordinal, Status status) {
  if (ordinal > shares_) {
    seats_[ordinal] = {.ended = status};
  } else if (const auto entry = seats_.extract(ordinal)) {
    const Seat& seat = entry.mapped();
    core_.scheduler.finish(seat.operation, status,
                           seat.relay ? seat.relay->parcel().total_bytes() : 0);
  }
}

void Broadcasts::on_news(Message& message, const BroadcastNews& news) {
  const auto relay = relays_.find({news.root, news.number});
  if (relay != relays_.end()) relay->second->on_news(message.from, message.type, news);
}

void Broadcasts::on_failure(Rank peer) {
  for (const auto& [key, relay] : relays_) relay->on_failure(peer);
  for (auto next = seats_.begin(); next != seats_.end();) {
    const auto& [ordinal, seat] = *next++;
    if (seat.operation && !seat.relay && seat.root == peer) end_share(ordinal, Status::peer_failed);
  }
}

}  // namespace urnic::zerocopy::detail
