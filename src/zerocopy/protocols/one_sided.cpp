#include "zerocopy/protocols/one_sided.hpp"

namespace urnic::zerocopy::detail {
namespace {

// A grant that is evicted from the cache only costs another lookup.
constexpr size_t max_grants_per_peer = 1024;

}  // namespace

OneSided::OneSided(Core& core, ExposureTable& exposures) : core_(core), exposures_(exposures) {
  core.network.route<Response, &OneSided::on_response>(Type::response, this);
  core.network.route<Grant, &OneSided::on_grant>(Type::grant, this);
  core.network.route<uint64_t, &OneSided::on_revoke>(Type::revoke, this);
  core.network.route<uint64_t, &OneSided::on_cancel>(Type::cancel_loan, this);
  core.network.on_failure([this](Rank peer) { on_failure(peer); });
}

uint64_t OneSided::open_loan(const Ptr<Transferred>& operation, Buffer buffer, Direction use,
                             Rank initiator) {
  Registry::pin_if_registered(buffer);
  const uint64_t id = exposures_.open_loan(
      std::move(buffer), use, initiator, [this, operation](const Transferred& result) {
        operation->outcome = result;
        core_.scheduler.finish(operation, result.status, result.bytes);
      });
  operation->abort = [this, id](Status why) { exposures_.cancel(id, Type::cancel_loan, why); };
  if (initiator == any_rank) return id;
  if (core_.network.has_failed(initiator)) {
    exposures_.end(id, {{Status::peer_failed, 0, initiator}});
  } else {
    // The grant arrives before the RemoteSlice can, and saves the initiator a lookup.
    core_.network.send(initiator, Type::grant, exposures_.grant(id, initiator));
  }
  return id;
}

void OneSided::transfer(const Ptr<Transferred>& operation, Direction direction, Target target,
                        Buffer local) {
  const bool is_get = direction == Direction::get;
  const size_t size = is_get ? target.size : local.memory.size();
  const bool fits = size <= (is_get ? local.memory.size() : target.size);
  if (fits) local = local.part(0, size);
  submit_transfer(operation, {.target = target,
                              .direction = direction,
                              .local = std::move(local),
                              .extents = {{0, target.offset, size}},
                              .fits = fits});
}

void OneSided::transfer(const Ptr<Transferred>& operation, Direction direction, Target target,
                        Buffer local, Extents extents) {
  submit_transfer(operation, {.target = target,
                              .direction = direction,
                              .local = std::move(local),
                              .extents = std::move(extents)});
}

void OneSided::submit_transfer(const Ptr<Transferred>& operation, Access access) {
  access.number = ++last_number_;
  access.operation = operation;
  access.start = [this, operation](const AccessPtr& started) { look_up(started, operation); };
  submit(std::move(access));
}

void OneSided::fence(Rank rank) {
  if (const auto peer = peers_.find(rank); peer != peers_.end()) peer->second.fence = last_number_;
}

void OneSided::atomic(const Ptr<Fetched>& operation, Target target, AtomicRequest request) {
  request.request = ++last_number_;
  request.id = target.id;
  request.offset = target.offset;
  const auto start = [this, operation, request](const AccessPtr& access) {
    core_.network.send(access->target.owner, Type::atomic, request);
    peers_[access->target.owner].awaited[access->number] = [=, this](const Response& response) {
      if (!operation->finished) operation->outcome.previous = response.previous;
      core_.scheduler.finish(operation, response.status, sizeof response.previous);
      complete(access, response.status);
    };
    // An atomic uses no buffer, so an abort need not wait for the response.
    operation->abort = [this, operation](Status why) { core_.scheduler.finish(operation, why); };
  };
  submit({last_number_, operation, target, start});
}

void OneSided::submit(Access created) {
  const auto access = std::make_shared<Access>(std::move(created));
  Peer& peer = peers_[access->target.owner];
  peer.unfinished.insert(access->number);
  if (*peer.unfinished.begin() > peer.fence) {
    return admit(access, [access] { access->start(access); });
  }
  peer.fenced[access->number] = {peer.fence, access};
  access->operation->abort = [this, access](Status why) { complete(access, why); };
}

void OneSided::admit(const AccessPtr& access, std::function<void()> proceed) {
  core_.network.admit(access->target.owner, Lane::requests, {&access->operation, 1},
                      [this, access, proceed = std::move(proceed)](Status status) {
                        access->operation->abort = nullptr;
                        status == Status::ok ? proceed() : complete(access, status);
                      });
}

void OneSided::look_up(const AccessPtr& access, const Ptr<Transferred>& operation) {
  const Target& target = access->target;
  Peer& peer = peers_[target.owner];
  if (const auto known = peer.grants.find(target.id); known != peer.grants.end()) {
    return start_transfer(access, operation, Grant(known->second));
  }
  core_.network.send(target.owner, Type::lookup, Lookup{access->number, target.id});
  // If this node ends the loan while the lookup is outstanding, the response must not be used.
  peer.lookups.emplace(target.id, access->number);
  peer.awaited[access->number] = [=, this, &peer](const Response& response) {
    const Status status = response.status;
    const bool is_current = peer.lookups.erase({access->target.id, access->number}) != 0;
    if (status != Status::ok) return complete(access, status);
    if (!is_current) return complete(access, Status::stale);
    peer.cache(response.grant);
    operation->finished ? complete(access, status)
                        : start_transfer(access, operation, response.grant);
  };
  operation->abort = [this, operation](Status why) { core_.scheduler.finish(operation, why); };
}

void OneSided::start_transfer(const AccessPtr& access, const Ptr<Transferred>& operation,
                              const Grant& grant) {
  const Target& target = access->target;
  Peer& peer = peers_[target.owner];
  operation->abort = nullptr;
  if (grant.has(Grant::once)) {
    if (!peer.loans_in_use.insert(target.id).second) return complete(access, Status::stale);
    peer.drop(target.id);
    access->uses_loan = true;
  }

  const Mode mode = operation->outcome.mode = core_.network.mode_for(target.owner);
  const bool is_get = access->direction == Direction::get;
  if (!access->fits) return complete(access, Status::too_small, mode);
  if (mode == Mode::host ? !is_get : mode == Mode::network && !grant.has(Grant::has_rkey)) {
    return admit(access, [=, this] { reverse(access, operation); });
  }
  access->uses_rkey = mode == Mode::network && !access->uses_loan;
  if (access->uses_rkey) ++peer.rkeys_in_use[target.id].transfers;
  core_.transfer(target.owner, mode, access->direction, access->local, grant, access->extents,
                 [=, this](Status status) { complete(access, status, mode); });
}

void OneSided::reverse(const AccessPtr& access, const Ptr<Transferred>& operation) {
  const Target& target = access->target;
  const Mode mode = operation->outcome.mode;
  if (const Status status = core_.prepare(access->local, target.owner, mode);
      status != Status::ok) {
    return complete(access, status, mode);
  }
  operation->outcome.reversed = true;
  const Direction use = access->direction == Direction::get ? Direction::put : Direction::get;
  const uint64_t id = exposures_.open_loan(
      access->local, use, target.owner,
      [=, this](const Transferred& result) { complete(access, result.status, mode); });
  core_.network.send(
      target.owner, Type::reverse,
      Reverse{target.id, exposures_.grant(id, target.owner), access->direction, mode},
      std::as_bytes(std::span(access->extents)));
}

void OneSided::complete(const AccessPtr& access, Status status, Mode mode) {
  const Target target = access->target;
  Peer& peer = peers_[target.owner];
  assert(peer.unfinished.contains(access->number));
  access->local = {};
  const size_t size = total_size(access->extents);
  if (access->uses_rkey && --peer.rkeys_in_use.at(target.id).transfers == 0 &&
      peer.rkeys_in_use.extract(target.id).mapped().is_revoked) {
    core_.network.send(target.owner, Type::revoked, target.id);
  }
  if (access->uses_loan) {
    // After a reversed transfer the owner has ended the loan already, and ignores this message.
    core_.network.send(target.owner, Type::loan_ended, LoanEnded{target.id, size, status, mode});
    peer.loans_in_use.erase(target.id);
    peer.drop(target.id);
  }
  core_.scheduler.finish(access->operation, status, size);
  peer.unfinished.erase(access->number);
  peer.fenced.erase(access->number);
  if (!peer.fenced.empty() || !peer.flushes.empty() || core_.network.has_failed(target.owner)) {
    core_.scheduler.defer([this, target] { advance(target.owner); });
  }
}

void OneSided::advance(Rank rank) {
  Peer& peer = peers_[rank];
  const auto has_passed = [&](uint64_t number) {
    return peer.unfinished.empty() || *peer.unfinished.begin() > number;
  };
  while (!peer.fenced.empty() && has_passed(peer.fenced.begin()->second.first)) {
    const AccessPtr access = peer.fenced.extract(peer.fenced.begin()).mapped().second;
    admit(access, [access] { access->start(access); });
  }
  for (; !peer.flushes.empty() && has_passed(peer.flushes.front().after);
       peer.flushes.pop_front()) {
    peer.flushes.front().done(core_.network.has_failed(rank) ? Status::peer_failed : Status::ok);
  }
  if (peer.unfinished.empty() && core_.network.has_failed(rank)) peers_.erase(rank);
}

void OneSided::flush(const OperationPtr& operation, Rank which) {
  struct Remaining {
    size_t peers = 1;
    Status status = Status::ok;
  };
  const auto remaining = std::make_shared<Remaining>();
  const auto count = [=, this](Rank rank, Status status) {
    if (status != Status::ok && !operation->finished) {
      remaining->status = status;
      operation->result->peer = rank;
    }
    if (--remaining->peers == 0) core_.scheduler.finish(operation, remaining->status);
  };
  operation->abort = [this, operation](Status why) { core_.scheduler.finish(operation, why); };
  for (auto& [rank, peer] : peers_) {
    if (peer.unfinished.empty() || (which != any_rank && which != rank)) continue;
    ++remaining->peers;
    peer.flushes.push_back({last_number_, std::bind_front(count, rank)});
  }
  const bool has_failed = which != any_rank && core_.network.has_failed(which);
  count(which, has_failed ? Status::peer_failed : Status::ok);
}

void OneSided::Peer::drop(uint64_t id) {
  grants.erase(id);
  lookups.erase(lookups.lower_bound({id, 0}), lookups.upper_bound({id, UINT64_MAX}));
}

void OneSided::Peer::cache(const Grant& grant) {
  if (grants.size() >= max_grants_per_peer) grants.clear();
  grants[grant.id] = grant;
}

void OneSided::on_response(Message& message, const Response& response) {
  auto& awaited = peers_[message.from].awaited;
  const auto entry = awaited.find(response.request);
  if (entry == awaited.end()) throw Malformed{};
  entry->second(response);
  awaited.erase(entry);
}

void OneSided::on_grant(Message& message, const Grant& grant) { peers_[message.from].cache(grant); }

void OneSided::on_revoke(Message& message, uint64_t id) {
  Peer& peer = peers_[message.from];
  peer.drop(id);
  const auto use = peer.rkeys_in_use.find(id);
  if (use == peer.rkeys_in_use.end()) return core_.network.send(message.from, Type::revoked, id);
  use->second.is_revoked = true;
}

void OneSided::on_cancel(Message& message, uint64_t id) {
  Peer& peer = peers_[message.from];
  if (peer.loans_in_use.contains(id)) return;
  peer.drop(id);
  core_.network.send(message.from, Type::loan_ended,
                     LoanEnded{id, 0, Status::cancelled, Mode::automatic});
}

void OneSided::on_failure(Rank rank) {
  const auto peer = peers_.find(rank);
  if (peer == peers_.end()) return;
  peer->second.grants.clear();
  for (const auto& [number, handler] : std::exchange(peer->second.awaited, {})) {
    handler({.request = number, .status = Status::peer_failed});
  }
  core_.scheduler.defer([this, rank] { advance(rank); });
}

}  // namespace urnic::zerocopy::detail
