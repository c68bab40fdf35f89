#include "zerocopy/protocols/tagged.hpp"

#include <algorithm>

namespace urnic::zerocopy::detail {

Tagged::Tagged(Core& core, ExposureTable& exposures, Types types)
    : core_(core), exposures_(exposures), types_(types) {
  core.network.route<Tag, &Tagged::on_eager>(types.eager, this);
  core.network.route<Rendezvous, &Tagged::on_rendezvous>(types.rendezvous, this);
  core.network.route<uint64_t, &Tagged::on_cancel>(types.cancel, this);
  core.network.on_failure([this](Rank peer) { on_failure(peer); });
}

Tagged::Unexpected::Unexpected(const Envelope& arrived, ConstBytes data, Charge taken)
    : envelope(arrived), charge(taken) {
  if (data.size() > short_bytes.size()) {
    long_bytes = to_vector(data);
  } else {
    copy_bytes(short_bytes.data(), data);
    short_size = data.size();
  }
}

bool Tagged::try_send(Rank to, Tag tag, ConstBytes source) {
  if (source.size() > core_.options.eager_bytes) return false;
  // The credits may have come, and a sender that never waits would not otherwise see them.
  for (int polls = 0; !core_.network.try_send(to, types_.eager, raw_bytes(tag), source); ++polls) {
    if (polls == 2) return false;
    core_.progress.poll();
  }
  return true;
}

[[gnu::noinline]] void Tagged::send(const Ptr<Sent>& operation, Rank to, Tag tag,
                                    const Buffer& source) {
  const OperationPtr waiter = operation;
  core_.network.admit(to, lane_of(types_.eager), {&waiter, 1}, [=, this](Status status) {
    if (status == Status::ok) {
      if (source.memory.size() > core_.options.eager_bytes) {
        return send_rendezvous(operation, to, tag, source);
      }
      core_.network.send(to, types_.eager, tag, source.memory);
    }
    core_.scheduler.finish(operation, status, source.memory.size());
  });
}

void Tagged::send_rendezvous(const Ptr<Sent>& operation, Rank to, Tag tag, Buffer source) {
  const Mode mode = core_.network.mode_for(to);
  if (const Status status = core_.prepare(source, to, mode); status != Status::ok) {
    return core_.scheduler.finish(operation, status);
  }
  const uint64_t id = exposures_.open_loan(
      std::move(source), Direction::get, to, [this, operation](const Transferred& result) {
        core_.scheduler.finish(operation, result.status, result.bytes);
      });
  core_.network.send(to, types_.rendezvous, Rendezvous{tag, exposures_.grant(id, to), mode});
  operation->abort = [this, id](Status why) { exposures_.cancel(id, types_.cancel, why); };
}

void Tagged::receive(OperationPtr&& operation, const Match& match, Buffer&& destination) {
  const auto found = find_unexpected(match);
  if (found == unexpected_.end()) {
    return wait_in(receives_, receives_.emplace(receives_.end(), std::move(operation), match,
                                                std::move(destination)));
  }
  deliver(std::move(operation), destination, found->envelope, found->bytes());
  core_.network.release(found->charge);
  unexpected_.erase(found);
}

void Tagged::probe(OperationPtr operation, const Match& match) {
  const auto found = find_unexpected(match);
  if (found == unexpected_.end()) {
    return wait_in(probes_, probes_.emplace(probes_.end(), std::move(operation), match, Buffer{}));
  }
  describe_in(*operation, found->envelope);
  core_.scheduler.finish(std::move(operation), Status::ok);
}

RecyclingList<Tagged::Unexpected>::iterator Tagged::find_unexpected(const Match& match) {
  return std::ranges::find_if(unexpected_,
                              [&](const Unexpected& one) { return one.envelope.matches(match); });
}

void Tagged::wait_in(Requests& requests, Requests::iterator entry) {
  entry->list = &requests;
  if (const Rank from = entry->match.from; from != any_rank && !core_.network.watch(from)) {
    return end_request(entry, Status::peer_failed);
  }
  entry->operation->abort = [this, entry](Status why) { end_request(entry, why); };
}

[[gnu::noinline]] void Tagged::end_request(Requests::iterator entry, Status status) {
  core_.scheduler.finish(entry->operation, status);
  entry->list->erase(entry);
}

void Tagged::match_arrival(const Envelope& envelope, Message& message) {
  const auto is_match = [&](const Request& request) { return envelope.matches(request.match); };
  if (const auto request = std::ranges::find_if(receives_, is_match); request != receives_.end()) {
    deliver(std::move(request->operation), request->destination, envelope, message.rest());
    receives_.erase(request);
    return;
  }
  if (envelope.tag < least_tag_) return end_loan(envelope, Status::cancelled);
  unexpected_.emplace_back(envelope, message.rest(), message.take_charge());
  for (auto next = probes_.begin(); next != probes_.end();) {
    const auto probe = next++;
    if (!is_match(*probe)) continue;
    describe_in(*probe->operation, envelope);
    end_request(probe, Status::ok);
  }
}

void Tagged::describe_in(Operation& operation, const Envelope& envelope) {
  auto& received = static_cast<Received&>(*operation.result);
  received.peer = envelope.from;
  received.tag = envelope.tag;
  received.size = envelope.size;
}

void Tagged::deliver(OperationPtr&& operation, const Buffer& destination, const Envelope& envelope,
                     ConstBytes bytes) {
  describe_in(*operation, envelope);
  if (envelope.size > destination.memory.size()) {
    end_loan(envelope, Status::too_small);
    return core_.scheduler.finish(std::move(operation), Status::too_small);
  }
  if (envelope.rendezvous) return fetch(operation, destination, envelope);
  copy_bytes(destination.memory.data(), bytes);
  core_.scheduler.finish(std::move(operation), Status::ok, envelope.size);
}

[[gnu::noinline]] void Tagged::fetch(const OperationPtr& operation, const Buffer& destination,
                                     const Envelope& envelope) {
  operation->abort = nullptr;
  core_.transfer(envelope.from, envelope.rendezvous->mode, Direction::get,
                 destination.part(0, envelope.size), envelope.rendezvous->grant, 0,
                 [this, envelope, operation](Status status) {
                   end_loan(envelope, status);
                   core_.scheduler.finish(operation, status, envelope.size);
                 });
}

[[gnu::noinline]] void Tagged::end_loan(const Envelope& envelope, Status status) {
  if (!envelope.rendezvous) return;
  core_.network.send(
      envelope.from, Type::loan_ended,
      LoanEnded{envelope.rendezvous->grant.id, envelope.size, status, envelope.rendezvous->mode});
}

void Tagged::drop_if(const std::function<bool(const Envelope&)>& is_unwanted) {
  unexpected_.remove_if([&](const Unexpected& one) {
    if (!is_unwanted(one.envelope)) return false;
    end_loan(one.envelope, Status::cancelled);
    core_.network.release(one.charge);
    return true;
  });
}

void Tagged::drop_from(Rank peer) {
  drop_if([peer](const Envelope& one) { return one.from == peer; });
}

void Tagged::drop_below(Tag tag) {
  least_tag_ = tag;
  drop_if([tag](const Envelope& one) { return one.tag < tag; });
}

[[gnu::flatten]] void Tagged::on_eager(Message& message, Tag tag) {
  match_arrival({message.from, tag, message.rest().size()}, message);
}

void Tagged::on_rendezvous(Message& message, const Rendezvous& header) {
  // Reading the mode checks it, which must not fail halfway through a match.
  static_cast<void>(Mode{header.mode});
  match_arrival({message.from, header.tag, header.grant.size, std::make_shared<Rendezvous>(header)},
                message);
}

void Tagged::on_cancel(Message& message, uint64_t id) {
  drop_if([&](const Envelope& one) {
    return one.from == message.from && one.rendezvous && one.rendezvous->grant.id == id;
  });
}

// The failed peer's eager messages can still be received, so only its rendezvous are dropped.
void Tagged::on_failure(Rank peer) {
  drop_if([peer](const Envelope& one) { return one.from == peer && one.rendezvous; });
  for (Requests* requests : {&receives_, &probes_}) {
    requests->remove_if([&](const Request& request) {
      if (request.match.from != peer) return false;
      core_.scheduler.finish(request.operation, Status::peer_failed);
      return true;
    });
  }
}

}  // namespace urnic::zerocopy::detail
