#include "zerocopy/protocols/calls.hpp"

namespace urnic::zerocopy::detail {

Calls::Calls(Core& core, ExposureTable& exposures, Dispatcher& dispatcher)
    : core_(core), exposures_(exposures), dispatcher_(dispatcher) {
  core.network.route<uint64_t, &Calls::on_call>(Type::call, this);
  core.network.route<CallResult, &Calls::on_result>(Type::call_result, this);
  core.network.route<uint64_t, &Calls::on_cancel>(Type::cancel_call, this);
  core.network.on_failure([this](Rank peer) { on_failure(peer); });
}

void Calls::call(const std::vector<OperationPtr>& operations, Rank to, uint32_t handler,
                 ConstBytes arguments, std::vector<Buffer> buffers) {
  // The message is packed only when the window opens, so that a waiting call copies no buffer.
  auto proceed = [=, this, buffers = std::move(buffers),
                  kept = to_vector(arguments)](Status status) mutable {
    if (status == Status::ok) {
      auto payload = ActiveMessage::pack(handler, kept, buffers, core_.options.eager_bytes);
      status = payload.prepare(core_, to, buffers);
      if (status == Status::ok) return send_call(operations, to, payload, buffers);
    }
    for (const OperationPtr& operation : operations) core_.scheduler.finish(operation, status);
  };
  core_.network.admit(to, Lane::calls, operations, std::move(proceed));
}

void Calls::send_call(const std::vector<OperationPtr>& operations, Rank to, ActiveMessage& payload,
                      std::vector<Buffer>& buffers) {
  const Key key{to, ++last_number_};
  Outgoing& outgoing = outgoing_[key] = {operations.back(), payload.total_bytes()};
  for (const OperationPtr& operation : operations) {
    operation->abort = [this, key](Status why) {
      outgoing_.at(key).cancel_status = why;
      core_.network.send(key.first, Type::cancel_call, key.second);
    };
  }
  for (size_t index = 0; index < buffers.size(); ++index) {
    ActiveMessage::Part& part = payload.parts[index];
    if (!part.is_rendezvous) {
      core_.scheduler.finish(operations[index], Status::ok, part.size);
      continue;
    }
    const auto ended = [this, operation = operations[index]](const Transferred& result) {
      core_.scheduler.finish(operation, result.status, result.bytes);
    };
    outgoing.loans.push_back(
        exposures_.open_loan(std::move(buffers[index]), Direction::get, to, ended));
    part.grant = exposures_.grant(outgoing.loans.back(), to);
  }
  core_.network.send(to, Type::call, key.second, payload.encode());
}

void Calls::end_outgoing(Key key, Status status) {
  const auto entry = outgoing_.extract(key);
  if (!entry) throw Malformed{};
  const Outgoing& outgoing = entry.mapped();
  if (status == Status::cancelled) status = outgoing.cancel_status;
  for (const uint64_t loan : outgoing.loans) exposures_.end(loan, {{status}});
  core_.scheduler.finish(outgoing.landed, status, outgoing.bytes);
}

void Calls::on_call(Message& message, uint64_t number) {
  const Key key{message.from, number};
  ActiveMessage payload = ActiveMessage::decode(message);
  if (incoming_.contains(key)) throw Malformed{};
  const Incoming& incoming =
      incoming_[key] = {unique_id(), std::move(payload), message.take_charge()};
  // An eager call need not wait for library memory, since the window bounds it.
  const bool may_wait = incoming.payload.rendezvous_bytes() != 0;
  dispatcher_.admit(incoming.arrival, message.from, incoming.payload, may_wait,
                    [this, key](Status status, const std::vector<Buffer>& buffers) {
                      status == Status::ok ? fetch(key, buffers) : end_incoming(key, status);
                    });
}

void Calls::fetch(Key key, const std::vector<Buffer>& buffers) {
  Incoming& incoming = incoming_.at(key);
  const Mode mode = incoming.payload.mode;
  incoming.payload.unpack(buffers);
  for (size_t index = 0; index < buffers.size(); ++index) {
    const ActiveMessage::Part& part = incoming.payload.parts[index];
    if (!part.is_rendezvous) continue;
    ++incoming.fetching;
    core_.transfer(key.first, mode, Direction::get, buffers[index], part.grant, 0,
                   [=, this, &incoming, &part](Status status) {
                     core_.network.send(key.first, Type::loan_ended,
                                        LoanEnded{part.grant.id, part.size, status, mode});
                     if (status != Status::ok) incoming.status = status;
                     if (--incoming.fetching == 0) end_incoming(key, incoming.status);
                   });
  }
  if (incoming.fetching == 0) end_incoming(key, Status::ok);
}

void Calls::end_incoming(Key key, Status status) {
  const auto entry = incoming_.extract(key);
  assert(entry && entry.mapped().fetching == 0);
  core_.network.send(key.first, Type::call_result, CallResult{key.second, status});
  dispatcher_.complete(entry.mapped().arrival, status,
                       [this, charge = entry.mapped().charge] { core_.network.release(charge); });
}

void Calls::on_result(Message& message, const CallResult& result) {
  end_outgoing({message.from, result.number}, result.status);
}

void Calls::on_cancel(Message& message, uint64_t number) {
  const auto found = incoming_.find({message.from, number});
  if (found != incoming_.end() && found->second.fetching == 0) {
    end_incoming(found->first, Status::cancelled);
  }
}

void Calls::on_failure(Rank peer) {
  for (auto next = outgoing_.lower_bound({peer, 0});
       next != outgoing_.end() && next->first.first == peer;) {
    end_outgoing(next++->first, Status::peer_failed);
  }
  for (auto next = incoming_.lower_bound({peer, 0});
       next != incoming_.end() && next->first.first == peer;) {
    const auto& [key, incoming] = *next++;
    if (incoming.fetching == 0) end_incoming(key, Status::peer_failed);
  }
}

}  // namespace urnic::zerocopy::detail
