#include "zerocopy/protocols/exposure_table.hpp"

namespace urnic::zerocopy::detail {
namespace {

uint64_t apply(const AtomicRequest& request, uint64_t& word) {
  const std::atomic_ref<uint64_t> atomic(word);
  uint64_t previous = request.expected;
  switch (request.op) {
    case AtomicOp::add: return atomic.fetch_add(request.operand);
    case AtomicOp::exchange: return atomic.exchange(request.operand);
    case AtomicOp::compare_exchange: atomic.compare_exchange_strong(previous, request.operand);
  }
  return previous;
}

}  // namespace

ExposureTable::ExposureTable(Core& core) : core_(core) {
  core.network.route<Lookup, &ExposureTable::on_lookup>(Type::lookup, this);
  core.network.route<Reverse, &ExposureTable::on_reverse>(Type::reverse, this);
  core.network.route<AtomicRequest, &ExposureTable::on_atomic>(Type::atomic, this);
  core.network.route<LoanEnded, &ExposureTable::on_loan_ended>(Type::loan_ended, this);
  core.network.route<uint64_t, &ExposureTable::on_revoked>(Type::revoked, this);
  core.network.on_failure([this](Rank peer) { on_failure(peer); });
}

ExposureTable::Exposure& ExposureTable::expose(uint64_t id, Buffer buffer, uint32_t rights) {
  assert(!entries_.contains(id));
  Exposure& exposure = entries_[id];
  exposure.buffer = std::move(buffer);
  exposure.rights = rights;
  exposure.canary = ~id;
  return exposure;
}

uint64_t ExposureTable::open_loan(Buffer buffer, Direction use, Rank initiator, Ended ended) {
  const uint64_t id = unique_id();
  const uint32_t right = use == Direction::get ? Grant::readable : Grant::writable;
  Exposure& loan = expose(id, std::move(buffer), right | Grant::once);
  loan.initiator = initiator;
  loan.ended = std::move(ended);
  return id;
}

void ExposureTable::expose_region(uint64_t region) {
  if (entries_.contains(region)) return;
  const Buffer whole = core_.registry.whole(region);
  expose(region, whole, Grant::readable | (whole.writable ? Grant::writable : 0U));
}

Grant ExposureTable::grant(uint64_t id, Rank peer) {
  Exposure& exposure = entries_.at(id);
  const Buffer& buffer = exposure.buffer;
  Pin pin = buffer.pin;
  if (!exposure.ended) {
    exposure.granted_to.insert(peer);
    // Retention::release gives out no rkey, since the owner would not see the transfer end.
    if (buffer.region->options.retention != Retention::release) pin = buffer.region->kept;
    if (pin) exposure.have_rkey.insert(peer);
  }
  if (core_.network.shares_process(peer) && !exposure.local)
    exposure.local.emplace(id, buffer.memory);
  return {.id = id,
          .address = reinterpret_cast<uintptr_t>(buffer.memory.data()),
          .size = buffer.memory.size(),
          .canary = reinterpret_cast<uintptr_t>(&exposure.canary),
          .rkeys = pin ? pin->mrs.rkeys : Keys{},
          .flags = exposure.rights | (pin ? Grant::has_rkey : 0U)};
}

void ExposureTable::end(uint64_t id, Transferred result) {
  const auto loan = entries_.find(id);
  if (loan == entries_.end()) return;
  assert(loan->second.rights & Grant::once);
  if (result.status == Status::cancelled) result.status = loan->second.cancel_status;
  const Ended ended = std::move(loan->second.ended);
  entries_.erase(loan);
  ended(result);
}

void ExposureTable::cancel(uint64_t id, Type type, Status why) {
  Exposure& loan = entries_.at(id);
  loan.cancel_status = why;
  if (loan.initiator == any_rank) return end(id, {{why}});
  core_.network.send(loan.initiator, type, id);
}

void ExposureTable::withdraw_region(uint64_t region) {
  const auto found = entries_.find(region);
  if (found == entries_.end()) return;
  Exposure& exposure = found->second;
  exposure.withdrawn = true;
  for (const Rank peer : exposure.granted_to) core_.network.send(peer, Type::revoke, region);
  // An access with a dead rkey would end the connection, so the rkey outlives the peers' use of it.
  // A peer that is stopped is given up on.
  core_.progress.work_until([&] { return exposure.have_rkey.empty(); },
                            Clock::now() + core_.options.peer_timeout);
  core_.progress.work_until([&] { return exposure.transfers == 0; });
  entries_.erase(region);
}

ExposureTable::Exposure* ExposureTable::claim(uint64_t id, Rank peer) {
  const auto found = entries_.find(id);
  if (found == entries_.end() || found->second.withdrawn) return nullptr;
  Exposure& exposure = found->second;
  if (!exposure.ended) return &exposure;
  if (exposure.initiator == any_rank) exposure.initiator = peer;
  return exposure.initiator == peer && exposure.transfers == 0 ? &exposure : nullptr;
}

void ExposureTable::on_lookup(Message& message, const Lookup& lookup) {
  Response response{.request = lookup.request, .status = Status::stale};
  if (claim(lookup.id, message.from) != nullptr) {
    response = {.request = lookup.request, .grant = grant(lookup.id, message.from)};
  }
  core_.network.send(message.from, Type::response, response);
}

void ExposureTable::on_reverse(Message& message, const Reverse& request) {
  const Rank peer = message.from;
  const Mode mode = request.mode;
  const Direction direction = request.direction;
  Extents extents(message.rest().size() / sizeof(Extent));
  if (extents.size() > max_extents) throw Malformed{};
  for (Extent& extent : extents) {
    extent = message.read<Extent>();
    std::swap(extent.local, extent.remote);
  }
  const uint64_t size = total_size(extents);
  Exposure* exposure = claim(request.id, peer);
  if (exposure == nullptr) {
    return core_.network.send(peer, Type::loan_ended,
                              LoanEnded{request.local.id, 0, Status::stale, mode});
  }

  ++exposure->transfers;
  const bool was_registered = exposure->buffer.region && exposure->buffer.region->kept;
  const Done done = [=, this, charge = message.take_charge()](Status status) {
    // A faulty peer may have reversed a loan that its call or broadcast has ended since.
    if (entries_.contains(request.id)) {
      --exposure->transfers;
      if (exposure->ended) {
        end(request.id, {{status, size, peer}, mode, true});
      } else if (!was_registered && exposure->buffer.region->kept && !exposure->withdrawn &&
                 !core_.network.has_failed(peer)) {
        core_.network.send(peer, Type::grant, grant(request.id, peer));
      }
    }
    core_.network.send(peer, Type::loan_ended, LoanEnded{request.local.id, size, status, mode});
    core_.network.release(charge);
  };
  if (!Grant{.flags = exposure->rights}.allows(direction)) return done(Status::denied);
  core_.transfer(peer, mode, direction == Direction::get ? Direction::put : Direction::get,
                 exposure->buffer, request.local, std::move(extents), done);
}

// The owner's CPU performs the atomic, so it is also atomic with the owner's own accesses.
void ExposureTable::on_atomic(Message& message, const AtomicRequest& request) {
  Response response{.request = request.request, .status = Status::stale};
  const auto found = entries_.find(request.id);
  if (found != entries_.end() && !found->second.withdrawn) {
    const Buffer& buffer = found->second.buffer;
    const uintptr_t address = reinterpret_cast<uintptr_t>(buffer.memory.data()) + request.offset;
    response.status = Status::denied;
    if (!found->second.ended && buffer.writable && address % sizeof(uint64_t) == 0 &&
        lies_within(request.offset, sizeof(uint64_t), buffer.memory.size())) {
      response.status = Status::ok;
      response.previous =
          apply(request, reinterpret_cast<uint64_t&>(buffer.memory[request.offset]));
    }
  }
  core_.network.send(message.from, Type::response, response);
}

void ExposureTable::on_loan_ended(Message& message, const LoanEnded& notice) {
  const Exposure* loan = claim(notice.id, message.from);
  if (loan == nullptr || !loan->ended) return;
  const size_t bytes = std::min<uint64_t>(notice.bytes, loan->buffer.memory.size());
  end(notice.id, {{notice.status, bytes, message.from}, notice.mode});
}

void ExposureTable::on_revoked(Message& message, uint64_t id) {
  const auto found = entries_.find(id);
  if (found != entries_.end()) found->second.have_rkey.erase(message.from);
}

void ExposureTable::on_failure(Rank peer) {
  std::vector<uint64_t> lost;
  for (auto& [id, exposure] : entries_) {
    exposure.granted_to.erase(peer);
    exposure.have_rkey.erase(peer);
    if (exposure.ended && exposure.initiator == peer && exposure.transfers == 0) lost.push_back(id);
  }
  for (const uint64_t id : lost) end(id, {{Status::peer_failed, 0, peer}});
}

}  // namespace urnic::zerocopy::detail
