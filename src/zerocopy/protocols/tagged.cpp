#include "zerocopy/protocols/tagged.hpp"

#include <algorithm>

namespace urnic::zerocopy::detail {

Tagged::Tagged(Core& core, Lender& lender) : core_(core), lender_(lender) {
  core.network.route<Tag, &Tagged::on_eager>(Type::eager, this);
  core.network.route<Rendezvous, &Tagged::on_rendezvous>(Type::rendezvous, this);
  core.network.route<uint64_t, &Tagged::on_recall>(Type::recall_message, this);
  core.network.on_failure([this](Rank peer) { on_failure(peer); });
}

bool Tagged::try_send(Rank to, Tag tag, ConstBytes source) {
  if (source.size() > core_.options.eager_bytes || !core_.network.is_open(to, Lane::tagged)) {
    return false;
  }
  core_.network.send(to, Type::eager, tag, source);
  return true;
}

void Tagged::send(const Ptr<Sent>& operation, Rank to, Tag tag, const Buffer& source) {
  const OperationPtr waiter = operation;
  core_.network.admit(to, Lane::tagged, {&waiter, 1}, [=, this](Status status) {
    if (status == Status::ok) {
      if (source.memory.size() > core_.options.eager_bytes) {
        return announce(operation, to, tag, source);
      }
      core_.network.send(to, Type::eager, tag, source.memory);
    }
    core_.scheduler.finish(operation, status, source.memory.size());
  });
}

void Tagged::announce(const Ptr<Sent>& operation, Rank to, Tag tag, Buffer source) {
  const Mode mode = core_.network.mode_for(to);
  if (const Status status = core_.prepare(source, to, mode); status != Status::ok) {
    return core_.scheduler.finish(operation, status);
  }
  const uint64_t id = lender_.lend(std::move(source), Direction::get, to,
                                   [this, operation](const Transferred& result) {
                                     core_.scheduler.finish(operation, result.status, result.bytes);
                                   });
  core_.network.send(to, Type::rendezvous, Rendezvous{tag, lender_.grant(id, to), mode});
  operation->abort = [this, id](Status why) { lender_.recall(id, Type::recall_message, why); };
}

void Tagged::receive(Ptr<Received> operation, Match match, Buffer destination) {
  Wish wish{std::move(operation), match, std::move(destination)};
  const auto found = std::ranges::find_if(
      unexpected_, [&](const Unexpected& one) { return one.envelope.suits(match); });
  if (found == unexpected_.end()) return wait(receives_, std::move(wish));
  take(wish, found->envelope, found->bytes);
  core_.network.release(found->hold);
  unexpected_.erase(found);
}

void Tagged::probe(Ptr<Received> operation, Match match) {
  const auto found = std::ranges::find_if(
      unexpected_, [&](const Unexpected& one) { return one.envelope.suits(match); });
  if (found == unexpected_.end()) return wait(probes_, {std::move(operation), match});
  describe(operation->outcome, found->envelope);
  core_.scheduler.finish(operation, Status::ok);
}

void Tagged::wait(std::list<Wish>& wishes, Wish wish) {
  if (const Rank from = wish.match.from; from != any_rank) {
    if (core_.network.has_failed(from)) {
      return core_.scheduler.finish(wish.operation, Status::peer_failed);
    }
    core_.network.watch(from);
  }
  const auto place = wishes.insert(wishes.end(), std::move(wish));
  place->operation->abort = [this, place](Status why) {
    core_.scheduler.finish(place->operation, why);
    (place->destination ? receives_ : probes_).erase(place);
  };
}

void Tagged::describe(Received& result, const Envelope& envelope) {
  result.peer = envelope.from;
  result.tag = envelope.tag;
  result.size = envelope.size;
}

void Tagged::arrive(const Envelope& envelope, Message& message) {
  const auto is_suited = [&](const Wish& wish) { return envelope.suits(wish.match); };
  if (const auto wish = std::ranges::find_if(receives_, is_suited); wish != receives_.end()) {
    take(*wish, envelope, message.rest());
    receives_.erase(wish);
    return;
  }
  unexpected_.push_back({envelope, to_vector(message.rest()), message.take_hold()});
  probes_.remove_if([&](const Wish& wish) {
    if (!is_suited(wish)) return false;
    describe(wish.operation->outcome, envelope);
    core_.scheduler.finish(wish.operation, Status::ok);
    return true;
  });
}

void Tagged::take(const Wish& wish, const Envelope& envelope, ConstBytes bytes) {
  describe(wish.operation->outcome, envelope);
  wish.operation->abort = nullptr;
  if (envelope.size > wish.destination->memory.size()) {
    end_loan(envelope, Status::too_small);
    return core_.scheduler.finish(wish.operation, Status::too_small);
  }
  if (!envelope.grant) {
    copy_bytes(wish.destination->memory.data(), bytes);
    return core_.scheduler.finish(wish.operation, Status::ok, envelope.size);
  }
  core_.move(envelope.from, envelope.mode, Direction::get, wish.destination->part(0, envelope.size),
             *envelope.grant, 0, [this, envelope, operation = wish.operation](Status status) {
               end_loan(envelope, status);
               core_.scheduler.finish(operation, status, envelope.size);
             });
}

void Tagged::end_loan(const Envelope& envelope, Status status) {
  if (!envelope.grant) return;
  core_.network.send(envelope.from, Type::loan_ended,
                     LoanEnded{envelope.grant->id, envelope.size, status, envelope.mode});
}

void Tagged::on_eager(Message& message, Tag tag) {
  arrive({message.from, tag, message.rest().size()}, message);
}

void Tagged::on_rendezvous(Message& message, const Rendezvous& head) {
  arrive({message.from, head.tag, head.grant.size, head.grant, head.mode}, message);
}

void Tagged::on_recall(Message& message, uint64_t id) {
  const auto found = std::ranges::find_if(unexpected_, [&](const Unexpected& one) {
    return one.envelope.from == message.from && one.envelope.grant && one.envelope.grant->id == id;
  });
  if (found == unexpected_.end()) return;
  end_loan(found->envelope, Status::cancelled);
  core_.network.release(found->hold);
  unexpected_.erase(found);
}

// What the peer sent eagerly can still be received.
void Tagged::on_failure(Rank peer) {
  unexpected_.remove_if([&](const Unexpected& one) {
    if (one.envelope.from != peer || !one.envelope.grant) return false;
    core_.network.release(one.hold);
    return true;
  });
  for (std::list<Wish>* wishes : {&receives_, &probes_}) {
    wishes->remove_if([&](const Wish& wish) {
      if (wish.match.from == peer) core_.scheduler.finish(wish.operation, Status::peer_failed);
      return wish.match.from == peer;
    });
  }
}

}  // namespace urnic::zerocopy::detail
