#include "zerocopy/protocols/tagged.hpp"

#include <algorithm>

namespace urnic::zerocopy::detail {

Tagged::Tagged(Core& core, ExposureTable& exposures) : core_(core), exposures_(exposures) {
  core.network.route<Tag, &Tagged::on_eager>(Type::eager, this);
  core.network.route<Rendezvous, &Tagged::on_rendezvous>(Type::rendezvous, this);
  core.network.route<uint64_t, &Tagged::on_cancel>(Type::cancel_message, this);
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
        return send_rendezvous(operation, to, tag, source);
      }
      core_.network.send(to, Type::eager, tag, source.memory);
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
  core_.network.send(to, Type::rendezvous, Rendezvous{tag, exposures_.grant(id, to), mode});
  operation->abort = [this, id](Status why) { exposures_.cancel(id, Type::cancel_message, why); };
}

void Tagged::receive(Ptr<Received> operation, Match match, std::optional<Buffer>&& destination) {
  Request request{std::move(operation), match, std::move(destination)};
  const auto found = std::ranges::find_if(
      unexpected_, [&](const Unexpected& one) { return one.envelope.matches(match); });
  if (found == unexpected_.end()) return enqueue(std::move(request));
  deliver(request, found->envelope, found->bytes);
  if (!request.destination) return;
  core_.network.release(found->charge);
  unexpected_.erase(found);
}

void Tagged::enqueue(Request&& request) {
  if (const Rank from = request.match.from; from != any_rank) {
    if (core_.network.has_failed(from)) {
      return core_.scheduler.finish(request.operation, Status::peer_failed);
    }
    core_.network.watch(from);
  }
  std::list<Request>& requests = request.destination ? receives_ : probes_;
  const auto entry = requests.insert(requests.end(), std::move(request));
  entry->operation->abort = [this, entry](Status why) {
    core_.scheduler.finish(entry->operation, why);
    (entry->destination ? receives_ : probes_).erase(entry);
  };
}

void Tagged::match_arrival(const Envelope& envelope, Message& message) {
  const auto is_match = [&](const Request& request) { return envelope.matches(request.match); };
  if (const auto request = std::ranges::find_if(receives_, is_match); request != receives_.end()) {
    deliver(*request, envelope, message.rest());
    receives_.erase(request);
    return;
  }
  unexpected_.push_back({envelope, to_vector(message.rest()), message.take_charge()});
  probes_.remove_if([&](const Request& request) {
    if (is_match(request)) deliver(request, envelope, {});
    return is_match(request);
  });
}

void Tagged::deliver(const Request& request, const Envelope& envelope, ConstBytes bytes) {
  request.operation->outcome = {{.peer = envelope.from}, envelope.tag, envelope.size};
  request.operation->abort = nullptr;
  if (!request.destination) return core_.scheduler.finish(request.operation, Status::ok);
  if (envelope.size > request.destination->memory.size()) {
    end_loan(envelope, Status::too_small);
    return core_.scheduler.finish(request.operation, Status::too_small);
  }
  if (!envelope.grant) {
    copy_bytes(request.destination->memory.data(), bytes);
    return core_.scheduler.finish(request.operation, Status::ok, envelope.size);
  }
  core_.transfer(envelope.from, envelope.mode, Direction::get,
                 request.destination->part(0, envelope.size), *envelope.grant, 0,
                 [this, envelope, operation = request.operation](Status status) {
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
  match_arrival({message.from, tag, message.rest().size()}, message);
}

void Tagged::on_rendezvous(Message& message, const Rendezvous& header) {
  match_arrival({message.from, header.tag, header.grant.size, header.grant, header.mode}, message);
}

void Tagged::on_cancel(Message& message, uint64_t id) {
  const auto found = std::ranges::find_if(unexpected_, [&](const Unexpected& one) {
    return one.envelope.from == message.from && one.envelope.grant && one.envelope.grant->id == id;
  });
  if (found == unexpected_.end()) return;
  end_loan(found->envelope, Status::cancelled);
  core_.network.release(found->charge);
  unexpected_.erase(found);
}

// The failed peer's eager messages can still be received, so only its rendezvous are dropped.
void Tagged::on_failure(Rank peer) {
  unexpected_.remove_if([&](const Unexpected& one) {
    if (one.envelope.from != peer || !one.envelope.grant) return false;
    core_.network.release(one.charge);
    return true;
  });
  for (std::list<Request>* requests : {&receives_, &probes_}) {
    requests->remove_if([&](const Request& request) {
      if (request.match.from != peer) return false;
      core_.scheduler.finish(request.operation, Status::peer_failed);
      return true;
    });
  }
}

}  // namespace urnic::zerocopy::detail
