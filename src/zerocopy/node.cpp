// Implements Node's operations. Each checks and converts its arguments, and calls a protocol.
#include "zerocopy/engine.hpp"

namespace urnic::zerocopy {
namespace {

using detail::AtomicOp;
using detail::Direction;
using detail::Engine;

template <typename Byte>
Loan open_loan(Engine& engine, BasicSlice<Byte> slice, Direction use, Rank borrower) {
  const Engine::Entry entry(engine);
  const auto operation = engine.begin<Transferred>(borrower);
  const uint64_t id = engine.one_sided.open_loan(operation, engine.buffer_of(slice), use, borrower);
  return {engine.remote_slice(id, slice.size()), Pending(operation)};
}

template <typename Byte>
Pending<Transferred> transfer(Engine& engine, Direction direction, const RemoteSlice& remote,
                              BasicSlice<Byte> local) {
  const Engine::Entry entry(engine);
  const detail::Target target = engine.target_of(remote);
  const auto operation = engine.begin<Transferred>(target.owner);
  engine.one_sided.transfer(operation, direction, target, engine.buffer_of(local));
  return Pending(operation);
}

Pending<Fetched> atomic(Engine& engine, const RemoteSlice& word, AtomicOp op, uint64_t operand,
                        uint64_t expected = 0) {
  const Engine::Entry entry(engine);
  const detail::Target target = engine.target_of(word);
  if (target.size != sizeof(uint64_t)) {
    throw Error(Status::invalid,
                "an atomic needs a slice of 8 bytes, not " + std::to_string(target.size));
  }
  const auto operation = engine.begin<Fetched>(target.owner);
  engine.one_sided.atomic(operation, target, {.operand = operand, .expected = expected, .op = op});
  return Pending(operation);
}

Pending<Result> enter(Engine& engine, detail::Rounds& rounds) {
  const Engine::Entry entry(engine);
  const auto operation = engine.begin<Result>(any_rank);
  rounds.enter(operation);
  return Pending(operation);
}

}  // namespace

Engine& Node::engine() const {
  if (!engine_) throw Error(Status::closed, "the node has been moved from");
  return *engine_;
}

Node& Node::operator=(Node&& other) noexcept {
  Node taken(std::move(other));
  engine_.swap(taken.engine_);
  return *this;
}

Node::~Node() { close(); }

void Node::close() {
  if (engine_) engine_->close();
}

Rank Node::rank() const { return engine().job.self; }
int Node::size() const { return engine().job.size(); }
const Options& Node::options() const { return engine().options; }

Usage Node::usage() const {
  const detail::Progress::Guard guard(engine().progress);
  return {engine_->registry.registrations(), engine_->registry.cached(),
          engine_->network.connections().links().size(), engine_->network.held_bytes(),
          engine_->dispatcher.library_bytes()};
}

Pending<Reached> Node::reach(Rank peer) {
  const Engine::Entry entry(engine(), peer);
  const auto operation = engine_->begin<Reached>(peer);
  const detail::OperationPtr waiter = operation;
  engine_->network.admit(peer, detail::Lane::unlimited, {&waiter, 1}, [=](Status status) {
    Engine& engine = *operation->engine;
    operation->outcome.mode = engine.network.mode_for(peer);
    const bool works =
        status != Status::ok || engine.network.reaches(peer, operation->outcome.mode);
    engine.scheduler.finish(operation, works ? status : Status::unreachable);
  });
  return Pending(operation);
}

void Node::force(Rank peer, Mode mode) {
  const Engine::Entry entry(engine(), peer);
  engine_->network.force(peer, mode);
}

std::string Node::failure(Rank peer) const {
  const detail::Progress::Guard guard(engine().progress);
  engine_->require_rank(peer);
  return engine_->network.failure(peer);
}

Region Node::region(Slice memory, RegionOptions options) {
  const Engine::Entry entry(engine());
  return {engine_, memory.bytes(), engine_->registry.add(memory.bytes(), true, options)};
}

ConstRegion Node::const_region(ConstSlice memory, RegionOptions options) {
  const Engine::Entry entry(engine());
  return {engine_, memory.bytes(),
          engine_->registry.add(engine_->buffer_of(memory).memory, false, options)};
}

Region Node::allocate(size_t bytes) {
  const Engine::Entry entry(engine());
  const auto [id, block] = engine_->registry.allocate(bytes);
  return {engine_, block, id};
}

void Node::invalidate(ConstSlice memory) {
  const detail::Progress::Guard guard(engine().progress);
  engine_->registry.invalidate(memory.bytes());
}

Loan Node::lend_source(ConstSlice source, Rank borrower) {
  return open_loan(engine(), source, Direction::get, borrower);
}

Loan Node::lend_destination(Slice destination, Rank borrower) {
  return open_loan(engine(), destination, Direction::put, borrower);
}

Pending<Transferred> Node::get(RemoteSlice source, Slice destination) {
  return transfer(engine(), Direction::get, source, destination);
}

Pending<Transferred> Node::put(RemoteSlice destination, ConstSlice source) {
  return transfer(engine(), Direction::put, destination, source);
}

Pending<Fetched> Node::fetch_add(RemoteSlice word, uint64_t addend) {
  return atomic(engine(), word, AtomicOp::add, addend);
}

Pending<Fetched> Node::exchange(RemoteSlice word, uint64_t desired) {
  return atomic(engine(), word, AtomicOp::exchange, desired);
}

Pending<Fetched> Node::compare_exchange(RemoteSlice word, uint64_t expected, uint64_t desired) {
  return atomic(engine(), word, AtomicOp::compare_exchange, desired, expected);
}

void Node::fence(Rank peer) {
  const Engine::Entry entry(engine(), peer);
  engine_->one_sided.fence(peer);
}

Pending<Result> Node::flush(Rank peer) {
  const Engine::Entry entry(engine());
  const auto operation = engine_->begin<Result>(peer);
  engine_->one_sided.flush(operation, peer);
  return Pending(operation);
}

Pending<Sent> Node::send(Rank to, Tag tag, ConstSlice source) {
  const Engine::Entry entry(engine(), to);
  const bool is_sent = engine_->tagged.try_send(to, tag, source.bytes());
  auto operation = engine_->begin<Sent>(to);
  if (is_sent) {
    engine_->scheduler.finish(operation, Status::ok, source.size());
  } else {
    engine_->tagged.send(operation, to, tag, engine_->buffer_of(source));
  }
  return Pending(std::move(operation));
}

Pending<Received> Node::receive(Match match, Slice destination) {
  const Engine::Entry entry(engine());
  auto operation = engine_->begin<Received>(match.from);
  engine_->tagged.receive(operation, match, engine_->buffer_of(destination));
  return Pending(std::move(operation));
}

Pending<Received> Node::probe(Match match) {
  const Engine::Entry entry(engine());
  const auto operation = engine_->begin<Received>(match.from);
  engine_->tagged.receive(operation, match, std::nullopt);
  return Pending(operation);
}

void Node::install(uint32_t id, detail::RawHandler handler) {
  const Engine::Entry entry(engine());
  engine_->dispatcher.install(id, handler);
}

Calling Node::start_call(Rank to, uint32_t handler, std::span<const std::byte> arguments,
                         const std::vector<ConstSlice>& buffers) {
  const Engine::Entry entry(engine(), to);
  std::vector<detail::Buffer> sources = engine_->buffers_of(buffers);
  const auto landed = engine_->begin<Sent>(to);
  Calling calling{{}, Pending(landed)};
  std::vector<detail::OperationPtr> operations;
  while (operations.size() < sources.size()) {
    const auto operation = engine_->begin<Sent>(to);
    calling.buffers.emplace_back(operation);
    operations.push_back(operation);
  }
  operations.push_back(landed);
  engine_->calls.call(operations, to, handler, arguments, std::move(sources));
  return calling;
}

Broadcasting Node::start_broadcast(uint32_t handler, std::span<const std::byte> arguments,
                                   const std::vector<ConstSlice>& buffers) {
  const Engine::Entry entry(engine());
  const auto source_free = engine_->begin<Sent>(any_rank);
  const auto everyone = engine_->begin<Sent>(any_rank);
  engine_->broadcasts.broadcast(source_free, everyone, handler, arguments,
                                engine_->buffers_of(buffers));
  return {Pending(source_free), Pending(everyone)};
}

Pending<Result> Node::share(Rank root, Slice data) {
  const Engine::Entry entry(engine(), root);
  const auto operation = engine_->begin<Result>(root);
  detail::Buffer buffer = engine_->buffer_of(data);
  buffer.writable = root != rank();
  engine_->broadcasts.share(operation, root, std::move(buffer));
  return Pending(operation);
}

Pending<Result> Node::barrier() { return enter(engine(), engine().barriers); }
Pending<Result> Node::quiescence() { return enter(engine(), engine().quiescence); }

size_t Node::progress() { return engine().progress.deliver_ready(); }

void Node::run_until(const std::function<bool()>& condition) {
  while (!condition()) engine().progress.deliver_next(engine_->is_closed());
}

void Node::run(const Task& task) {
  run_until([&] { return task.done(); });
  task.await_resume();
}

int Node::descriptor() {
  const Engine::Entry entry(engine());
  engine_->progress.serve_event_loop();
  return engine_->scheduler.ready_descriptor();
}

}  // namespace urnic::zerocopy
