#include "zerocopy/protocols/lender.hpp"

namespace urnic::zerocopy::detail {
namespace {

uint64_t apply(const AtomicRequest& request, uint64_t& word) {
  const std::atomic_ref<uint64_t> atomic(word);
  uint64_t previous = request.expected;
  switch (request.arithmetic) {
    case Arithmetic::add: return atomic.fetch_add(request.operand);
    case Arithmetic::exchange: return atomic.exchange(request.operand);
    case Arithmetic::compare_exchange: atomic.compare_exchange_strong(previous, request.operand);
  }
  return previous;
}

}  // namespace

Lender::Lender(Core& core) : core_(core) {
  core.network.route<Lookup, &Lender::on_lookup>(Type::lookup, this);
  core.network.route<Reverse, &Lender::on_reverse>(Type::reverse, this);
  core.network.route<AtomicRequest, &Lender::on_atomic>(Type::atomic, this);
  core.network.route<LoanEnded, &Lender::on_loan_ended>(Type::loan_ended, this);
  core.network.on_failure([this](Rank peer) { on_failure(peer); });
}

Lender::Exposure& Lender::expose(uint64_t id, Buffer buffer, uint32_t rights) {
  Exposure& exposure = exposures_[id];
  exposure.buffer = std::move(buffer);
  exposure.rights = rights;
  exposure.seal = ~id;
  return exposure;
}

uint64_t Lender::lend(Buffer buffer, Direction use, Rank borrower, Ended ended) {
  const uint64_t id = fresh_id();
  const uint32_t right = use == Direction::get ? Grant::readable : Grant::writable;
  Exposure& loan = expose(id, std::move(buffer), right | Grant::once);
  loan.borrower = borrower;
  loan.ended = std::move(ended);
  return id;
}

void Lender::expose_region(uint64_t region) {
  if (exposures_.contains(region)) return;
  const Buffer whole = core_.registry.whole(region);
  expose(region, whole, Grant::readable | (whole.writable ? Grant::writable : 0U));
}

Grant Lender::grant(uint64_t id, Rank peer) {
  Exposure& exposure = exposures_.at(id);
  const Buffer& buffer = exposure.buffer;
  Pin pin = buffer.pin;
  if (!exposure.ended) {
    exposure.grantees.insert(peer);
    // Nobody would know when to release a registration that peers use unannounced.
    if (buffer.region->options.retention != Retention::release) pin = buffer.region->kept;
  }
  if (core_.roster.shares_process(peer) && !exposure.listing) {
    exposure.listing.emplace(id, buffer.memory);
  }
  return {.id = id,
          .address = reinterpret_cast<uintptr_t>(buffer.memory.data()),
          .size = buffer.memory.size(),
          .seal = reinterpret_cast<uintptr_t>(&exposure.seal),
          .key = pin ? pin->mr->rkey : 0,
          .flags = exposure.rights | (pin ? Grant::keyed : 0U)};
}

void Lender::end(uint64_t id, Transferred result) {
  const auto loan = exposures_.find(id);
  if (loan == exposures_.end()) return;
  if (result.status == Status::cancelled) result.status = loan->second.recalled;
  const Ended ended = std::move(loan->second.ended);
  exposures_.erase(loan);
  ended(result);
}

void Lender::recall(uint64_t id, Type recall, Status why) {
  Exposure& loan = exposures_.at(id);
  loan.recalled = why;
  if (loan.borrower == any_rank) return end(id, {{why}});
  core_.network.send(loan.borrower, recall, id);
}

void Lender::withdraw_region(uint64_t region) {
  const auto found = exposures_.find(region);
  if (found == exposures_.end()) return;
  Exposure& exposure = found->second;
  exposure.withdrawn = true;
  for (const Rank peer : exposure.grantees) core_.network.send(peer, Type::forget, region);
  core_.driver.work_until([&] { return exposure.moving == 0; });
  exposures_.erase(region);
}

Lender::Exposure* Lender::claim(uint64_t id, Rank peer) {
  const auto found = exposures_.find(id);
  if (found == exposures_.end() || found->second.withdrawn) return nullptr;
  Exposure& exposure = found->second;
  if (!exposure.ended) return &exposure;
  if (exposure.borrower == any_rank) exposure.borrower = peer;
  return exposure.borrower == peer && exposure.moving == 0 ? &exposure : nullptr;
}

void Lender::on_lookup(Message& message, const Lookup& lookup) {
  Answer answer{.request = lookup.request, .status = Status::stale};
  if (claim(lookup.id, message.from) != nullptr) {
    answer = {.request = lookup.request, .grant = grant(lookup.id, message.from)};
  }
  core_.network.send(message.from, Type::answer, answer);
}

void Lender::on_reverse(Message& message, const Reverse& request) {
  const Rank peer = message.from;
  const Mode mode = request.mode;
  const Direction asked = request.direction;
  const uint64_t size = request.local.size;
  Exposure* exposure = claim(request.id, peer);
  if (exposure == nullptr) {
    return core_.network.send(peer, Type::loan_ended,
                              LoanEnded{request.local.id, 0, Status::stale, mode});
  }

  ++exposure->moving;
  const bool was_registered = exposure->buffer.region && exposure->buffer.region->kept;
  const Done done = [=, this, hold = message.take_hold()](Status status) {
    --exposure->moving;
    if (exposure->ended) {
      end(request.id, {{status, size, peer}, mode, true});
    } else if (!was_registered && exposure->buffer.region->kept && !exposure->withdrawn) {
      core_.network.send(peer, Type::grant, grant(request.id, peer));
    }
    core_.network.send(peer, Type::loan_ended, LoanEnded{request.local.id, size, status, mode});
    core_.network.release(hold);
  };
  if (!Grant{.flags = exposure->rights}.allows(asked) ||
      !lies_within(request.offset, size, exposure->buffer.memory.size())) {
    return done(Status::denied);
  }
  core_.move(peer, mode, asked == Direction::get ? Direction::put : Direction::get,
             exposure->buffer.part(request.offset, size), request.local, 0, done);
}

// The owner's processor does the arithmetic, so it is atomic with the owner's own too.
void Lender::on_atomic(Message& message, const AtomicRequest& request) {
  Answer answer{.request = request.request, .status = Status::stale};
  const auto found = exposures_.find(request.id);
  if (found != exposures_.end() && !found->second.withdrawn) {
    const Buffer& buffer = found->second.buffer;
    const uintptr_t address = reinterpret_cast<uintptr_t>(buffer.memory.data()) + request.offset;
    answer.status = Status::denied;
    if (!found->second.ended && buffer.writable && address % sizeof(uint64_t) == 0 &&
        lies_within(request.offset, sizeof(uint64_t), buffer.memory.size())) {
      answer.status = Status::ok;
      answer.previous = apply(request, reinterpret_cast<uint64_t&>(buffer.memory[request.offset]));
    }
  }
  core_.network.send(message.from, Type::answer, answer);
}

void Lender::on_loan_ended(Message& message, const LoanEnded& news) {
  const Exposure* loan = claim(news.id, message.from);
  if (loan == nullptr || !loan->ended) return;
  const size_t bytes = std::min<uint64_t>(news.bytes, loan->buffer.memory.size());
  end(news.id, {{news.status, bytes, message.from}, news.mode});
}

void Lender::on_failure(Rank peer) {
  std::vector<uint64_t> lost;
  for (const auto& [id, exposure] : exposures_) {
    if (exposure.ended && exposure.borrower == peer && exposure.moving == 0) lost.push_back(id);
  }
  for (const uint64_t id : lost) end(id, {{Status::peer_failed, 0, peer}});
}

}  // namespace urnic::zerocopy::detail
