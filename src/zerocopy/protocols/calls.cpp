#include "zerocopy/protocols/calls.hpp"

namespace urnic::zerocopy::detail {

Calls::Calls(Core& core, Lender& lender, Inbox& inbox)
    : core_(core), lender_(lender), inbox_(inbox) {
  core.network.route<uint64_t, &Calls::on_call>(Type::call, this);
  core.network.route<CallResult, &Calls::on_result>(Type::call_result, this);
  core.network.route<uint64_t, &Calls::on_recall>(Type::recall_call, this);
  core.network.on_failure([this](Rank peer) { on_failure(peer); });
}

void Calls::call(const std::vector<OperationPtr>& operations, Rank to, uint32_t handler,
                 ConstBytes arguments, std::vector<Buffer> buffers) {
  // The buffers stay the program's until the window opens, so that waiting copies nothing.
  auto proceed = [=, this, buffers = std::move(buffers),
                  kept = to_vector(arguments)](Status status) mutable {
    if (status == Status::ok) {
      Parcel parcel = Parcel::pack(handler, kept, buffers, core_.options.eager_bytes);
      status = parcel.prepare(core_, to, buffers);
      if (status == Status::ok) return announce(operations, to, parcel, buffers);
    }
    for (const OperationPtr& operation : operations) core_.scheduler.finish(operation, status);
  };
  core_.network.admit(to, Lane::calls, operations, std::move(proceed));
}

void Calls::announce(const std::vector<OperationPtr>& operations, Rank to, Parcel& parcel,
                     std::vector<Buffer>& buffers) {
  const Key key{to, ++last_number_};
  Outgoing& outgoing = outgoing_[key] = {operations.back(), parcel.total_bytes()};
  for (const OperationPtr& operation : operations) {
    operation->abort = [this, key](Status why) {
      outgoing_.at(key).recalled = why;
      core_.network.send(key.first, Type::recall_call, key.second);
    };
  }
  for (size_t index = 0; index < buffers.size(); ++index) {
    Parcel::Part& part = parcel.parts[index];
    if (!part.is_lent) {
      core_.scheduler.finish(operations[index], Status::ok, part.size);
      continue;
    }
    const auto ended = [this, operation = operations[index]](const Transferred& result) {
      core_.scheduler.finish(operation, result.status, result.bytes);
    };
    outgoing.loans.push_back(lender_.lend(std::move(buffers[index]), Direction::get, to, ended));
    part.grant = lender_.grant(outgoing.loans.back(), to);
  }
  core_.network.send(to, Type::call, key.second, parcel.encode());
}

void Calls::end_outgoing(Key key, Status status) {
  const auto entry = outgoing_.extract(key);
  if (!entry) throw Malformed{};
  const Outgoing& outgoing = entry.mapped();
  if (status == Status::cancelled) status = outgoing.recalled;
  for (const uint64_t loan : outgoing.loans) lender_.end(loan, {{status}});
  core_.scheduler.finish(outgoing.landed, status, outgoing.bytes);
}

void Calls::on_call(Message& message, uint64_t number) {
  const Key key{message.from, number};
  Parcel parcel = Parcel::decode(message);
  if (incoming_.contains(key)) throw Malformed{};
  const Incoming& incoming = incoming_[key] = {fresh_id(), std::move(parcel), message.take_hold()};
  // The window bounds what came eagerly.
  const bool may_wait = incoming.parcel.lent_bytes() != 0;
  inbox_.admit(incoming.arrival, message.from, incoming.parcel, may_wait,
               [this, key](Status status, const std::vector<Buffer>& buffers) {
                 status == Status::ok ? fetch(key, buffers) : end_incoming(key, status);
               });
}

void Calls::fetch(Key key, const std::vector<Buffer>& buffers) {
  Incoming& incoming = incoming_.at(key);
  const Mode mode = incoming.parcel.mode;
  incoming.parcel.unpack(buffers);
  for (size_t index = 0; index < buffers.size(); ++index) {
    const Parcel::Part& part = incoming.parcel.parts[index];
    if (!part.is_lent) continue;
    ++incoming.fetching;
    core_.move(key.first, mode, Direction::get, buffers[index], part.grant, 0,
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
  core_.network.send(key.first, Type::call_result, CallResult{key.second, status});
  inbox_.conclude(entry.mapped().arrival, status,
                  [this, hold = entry.mapped().hold] { core_.network.release(hold); });
}

void Calls::on_result(Message& message, const CallResult& result) {
  end_outgoing({message.from, result.number}, result.status);
}

void Calls::on_recall(Message& message, uint64_t number) {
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
