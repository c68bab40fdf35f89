#include "zerocopy/protocols/collectives.hpp"

#include <set>

namespace urnic::zerocopy::detail {
namespace {

// A message's tag is its collective's number, followed by this many bits of signature.
constexpr int signature_bits = 24;

enum class Kind : uint8_t { all_reduce, all_gather, all_to_all };

Tag signature_of(Kind kind, size_t bytes, NumberType type = {}, Reduction reduction = {}) {
  uint64_t hash = bytes;
  for (const auto field : {uint8_t(kind), uint8_t(type.kind), type.bytes, uint8_t(reduction)}) {
    hash = (hash * 0x9e3779b97f4a7c15) ^ field;
  }
  return (hash * 0x9e3779b97f4a7c15) >> (64 - signature_bits);
}

bool overlap(ConstBytes one, ConstBytes other) {
  return std::less()(one.data(), other.data() + other.size()) &&
         std::less()(other.data(), one.data() + one.size());
}

}  // namespace

Collectives::Collectives(Core& core, ExposureTable& exposures)
    : core_(core),
      messages_(core, exposures,
                {Type::collective_eager, Type::collective_rendezvous, Type::collective_cancel}) {
  core.network.route<Failure, &Collectives::on_failed>(Type::collective_failed, this);
}

void Collectives::all_reduce(const OperationPtr& operation, const Buffer& values, NumberType type,
                             Reduction reduction) {
  const Reducer reducer = reducer_for(type, reduction);
  const size_t bytes = values.memory.size();
  check_view(values.memory.data(), bytes, type.bytes, type.bytes);
  enqueue({operation,
           signature_of(Kind::all_reduce, bytes, type, reduction),
           all_reduce_schedule(core_.job.self, core_.job.size(), bytes, type.bytes),
           values,
           values,
           {},
           reducer});
}

void Collectives::all_gather(const OperationPtr& operation, ConstBytes own, const Buffer& all) {
  if (all.memory.size() != own.size() * core_.job.size()) {
    throw Error(Status::invalid, "an all-gather of " + std::to_string(own.size()) +
                                     " bytes from each of " + std::to_string(core_.job.size()) +
                                     " ranks does not fill " + std::to_string(all.memory.size()) +
                                     " bytes exactly");
  }
  enqueue({operation, signature_of(Kind::all_gather, own.size()),
           all_gather_schedule(core_.job.self, core_.job.size(), own.size()), all, all, own});
}

void Collectives::all_to_all(const OperationPtr& operation, const Buffer& source,
                             const Buffer& destination) {
  const size_t bytes = source.memory.size();
  const size_t block = bytes / core_.job.size();
  if (bytes != destination.memory.size() || bytes != block * core_.job.size()) {
    throw Error(Status::invalid, "an all-to-all needs two buffers of one size, which " +
                                     std::to_string(core_.job.size()) + " divides, not " +
                                     std::to_string(bytes) + " and " +
                                     std::to_string(destination.memory.size()) + " bytes");
  }
  if (overlap(source.memory, destination.memory)) {
    throw Error(Status::invalid, "the source and the destination of an all-to-all overlap");
  }
  enqueue({operation, signature_of(Kind::all_to_all, bytes),
           all_to_all_schedule(core_.job.self, core_.job.size(), block), source, destination,
           source.memory.subspan(core_.job.self * block, block)});
}

void Collectives::enqueue(Collective collective) {
  const uint64_t number = number_ + queue_.size();
  collective.operation->abort = [this, number](Status why) {
    fail(number, why, core_.job.self);
    // One that has not started touches no buffer, and only has to tell the others in its turn.
    if (number != number_) core_.scheduler.finish(queue_[number - number_].operation, why);
  };
  queue_.push_back(std::move(collective));
  if (queue_.size() == 1) advance();
}

void Collectives::advance() {
  for (; !queue_.empty(); finish_first()) {
    Collective& first = queue_.front();
    if (failures_.contains(number_)) continue;
    if (next_step_ == 0 && !first.own.empty()) {
      std::memmove(&first.destination.memory[core_.job.self * first.own.size()], first.own.data(),
                   first.own.size());
    }
    if (next_step_ < first.steps.size()) return start_step(first, first.steps[next_step_]);
  }
}

void Collectives::start_step(Collective& collective, const Step& step) {
  const Tag first_tag = number_ << signature_bits;
  parts_.clear();
  if (const Step::Part& out = step.out; out.peer != any_rank) {
    const auto sent =
        internal_operation<Sent>(out.peer, [this](const Sent& result) { on_part_ended(result); });
    parts_.push_back(sent);
    pin_if_needed(collective.source, out);
    messages_.send(sent, out.peer, first_tag | collective.signature,
                   collective.source.part(out.offset, out.size));
  }
  if (const Step::Part& in = step.in; in.peer != any_rank) {
    const auto received = internal_operation<Received>(
        in.peer, [this](const Received& result) { on_received(result); });
    parts_.push_back(received);
    const bool replaces = step.arrival == Step::Arrival::replaces;
    if (replaces) pin_if_needed(collective.destination, in);
    messages_.receive(
        received, {in.peer, first_tag, ~Tag{0} << signature_bits},
        replaces ? collective.destination.part(in.offset, in.size) : operand_buffer(in));
  }
  parts_left_ = parts_.size();
}

// Registers a whole buffer once. If this does not, each step registers its own part.
void Collectives::pin_if_needed(Buffer& buffer, const Step::Part& part) {
  if (buffer.pin || part.size <= core_.options.eager_bytes || !core_.network.has_hello(part.peer) ||
      core_.network.mode_for(part.peer) != Mode::network) {
    return;
  }
  if (buffer.memory.data() == operand_.data()) {
    buffer.pin = operand_pin_ = core_.registry.pin_own(operand_);
    return;
  }
  core_.registry.pin(buffer);
  Collective& collective = queue_.front();
  if (collective.source.memory.data() == collective.destination.memory.data()) {
    collective.source.pin = collective.destination.pin = Pin(buffer.pin);
  }
}

Buffer Collectives::operand_buffer(const Step::Part& part) {
  if (operand_.size() < part.size) {
    operand_pin_.reset();
    operand_.resize(std::bit_ceil(part.size));
  }
  Buffer buffer{operand_, true, nullptr, operand_pin_};
  pin_if_needed(buffer, part);
  return buffer.part(0, part.size);
}

void Collectives::on_received(const Received& result) {
  const bool has_arrived = result || result.status == Status::too_small;
  const bool disagrees =
      has_arrived && result.tag != (number_ << signature_bits | queue_.front().signature);
  on_part_ended(disagrees ? Result{Status::invalid, 0, result.peer} : Result{result});
}

void Collectives::on_part_ended(const Result& result) {
  if (!result)
    fail(number_, result.status == Status::too_small ? Status::invalid : result.status,
         result.peer);
  if (--parts_left_ != 0) return;
  if (!failures_.contains(number_)) combine(queue_.front(), queue_.front().steps[next_step_++]);
  advance();
}

void Collectives::combine(const Collective& collective, const Step& step) {
  std::byte* own = collective.destination.memory.data() + step.in.offset;
  if (step.arrival == Step::Arrival::is_right_operand) {
    collective.reducer(own, operand_.data(), step.in.size);
  } else if (step.arrival == Step::Arrival::is_left_operand) {
    collective.reducer(operand_.data(), own, step.in.size);
    copy_bytes(own, ConstBytes(operand_).first(step.in.size));
  }
}

void Collectives::fail(uint64_t number, Status status, Rank rank) {
  if (number < number_ || !failures_.try_emplace(number, Failure{number, status, rank}).second)
    return;
  if (number != number_) return;
  for (const OperationPtr& part : parts_) Scheduler::abort(*part, Status::cancelled);
}

void Collectives::finish_first() {
  const Collective first = std::move(queue_.front());
  queue_.pop_front();
  parts_.clear();
  next_step_ = 0;
  Status status = Status::ok;
  if (const auto failure = failures_.extract(number_)) {
    status = failure.mapped().status;
    if (!first.operation->finished) first.operation->result->peer = failure.mapped().rank;
    std::set<Rank> peers;
    for (const Step& step : first.steps) peers.insert({step.out.peer, step.in.peer});
    peers.erase(any_rank);
    for (const Rank peer : peers)
      core_.network.send(peer, Type::collective_failed, failure.mapped());
  }
  messages_.drop_below(++number_ << signature_bits);
  core_.scheduler.finish(first.operation, status, first.destination.memory.size());
}

void Collectives::on_failed(Message& /*message*/, const Failure& failure) {
  if (failure.status == Status::ok || !core_.job.contains(failure.rank)) throw Malformed{};
  fail(failure.number, failure.status, failure.rank);
}

}  // namespace urnic::zerocopy::detail
