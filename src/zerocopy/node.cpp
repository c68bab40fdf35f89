// Implements Node's operations. Each checks and converts its arguments, and calls a protocol.
#include "zerocopy/base/strides.hpp"
#include "zerocopy/engine.hpp"
#include "zerocopy/protocols/batches.hpp"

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

template <typename Byte>
Pending<Transferred> transfer_blocks(Engine& engine, Direction direction,
                                     const RemoteStridedSlice& remote,
                                     const Strided<BasicSlice<Byte>>& local) {
  if (remote.size() != local.size()) {
    throw Error(Status::invalid, "the remote blocks have " + std::to_string(remote.size()) +
                                     " bytes, but the local ones have " +
                                     std::to_string(local.size()));
  }
  detail::Extents extents = detail::pair_blocks(local.strides(), remote.strides());
  const Engine::Entry entry(engine);
  const detail::Target target = engine.target_of(remote.whole());
  for (detail::Extent& extent : extents) extent.remote += target.offset;
  const auto operation = engine.begin<Transferred>(target.owner);
  engine.one_sided.transfer(operation, direction, target, engine.buffer_of(local.whole()),
                            std::move(extents));
  return Pending(operation);
}

template <typename Piece, typename Local>
Pending<Transferred> transfer_batch(Engine& engine, Direction direction,
                                    const std::vector<Piece>& pieces, RemoteSlice Piece::*remote,
                                    Local Piece::*local, std::optional<Tag> notice) {
  if (pieces.empty() && notice)
    throw Error(Status::invalid, "an empty batch has no owner to give notice to");
  const Engine::Entry entry(engine);
  detail::Batch batch(engine.registry, direction);
  for (const Piece& piece : pieces) {
    batch.add(engine.target_of(piece.*remote), Engine::memory_of(piece.*local),
              Engine::region_of(piece.*local));
  }
  const auto operation = engine.begin<Transferred>(batch.owner());
  std::move(batch).start(engine, engine.one_sided, engine.tagged, operation, notice);
  return Pending(operation);
}

// Starts a message in the library's memory, which stands for `operation`. `landed` runs before that
// finishes.
template <typename Outcome>
detail::Ptr<Outcome> stand_in_for(const detail::Ptr<Outcome>& operation,
                                  std::function<void(const Outcome&)> landed) {
  auto inner = detail::internal_operation<Outcome>(
      operation->outcome.peer, [operation, landed = std::move(landed)](const Outcome& result) {
        landed(result);
        operation->outcome = result;
        operation->engine->scheduler.finish(operation, result.status, result.bytes);
      });
  operation->abort = [inner](Status why) { detail::Scheduler::abort(*inner, why); };
  return inner;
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

Pending<Result> collective(Engine& engine, const char* name, const auto& start) {
  const Engine::Entry entry(engine);
  engine.require_fixed_job(name);
  const auto operation = engine.begin<Result>(any_rank);
  start(operation);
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
int Node::size() const {
  if (!engine().job.is_open) return engine_->job.size();
  const detail::Progress::Guard guard(engine_->progress);
  return engine_->network.size();
}

const Options& Node::options() const { return engine().options; }

Usage Node::usage() const {
  const detail::Progress::Guard guard(engine().progress);
  return {engine_->registry.registrations(), engine_->registry.cached(),
          engine_->network.link_count(), engine_->network.held_bytes(),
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

void Node::on_peer(std::function<void(const PeerEvent&)> callback) {
  decltype(Engine::peer_callback) shared;
  if (callback) shared = std::make_shared<decltype(callback)>(std::move(callback));
  // The old callback may own regions, so it is destroyed after the lock is released.
  const Engine::Entry entry(engine());
  engine_->peer_callback.swap(shared);
}

void Node::disconnect(Rank peer) {
  const Engine::Entry entry(engine(), peer);
  engine_->network.disconnect(peer, "this rank disconnected it");
  engine_->progress.work_until([&] { return engine_->network.has_failed(peer); });
  engine_->tagged.drop_from(peer);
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

Pending<Transferred> Node::get(const RemoteStridedSlice& source, const StridedSlice& destination) {
  return transfer_blocks(engine(), Direction::get, source, destination);
}

Pending<Transferred> Node::put(const RemoteStridedSlice& destination,
                               const ConstStridedSlice& source) {
  return transfer_blocks(engine(), Direction::put, destination, source);
}

Pending<Transferred> Node::get_batch(const std::vector<Get>& pieces, std::optional<Tag> notice) {
  return transfer_batch(engine(), Direction::get, pieces, &Get::source, &Get::destination, notice);
}

Pending<Transferred> Node::put_batch(const std::vector<Put>& pieces, std::optional<Tag> notice) {
  return transfer_batch(engine(), Direction::put, pieces, &Put::destination, &Put::source, notice);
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

[[gnu::flatten]] Pending<Sent> Node::send(Rank to, Tag tag, ConstSlice source) {
  const Engine::Entry entry(engine(), to);
  const bool is_sent = engine_->tagged.try_send(to, tag, source.bytes());
  auto operation = engine_->begin<Sent>(to);
  if (is_sent) {
    operation->outcome.bytes = source.size();
    engine_->network.finish_when_posted(to, operation);
  } else {
    engine_->tagged.send(operation, to, tag, engine_->buffer_of(source));
  }
  return Pending(std::move(operation));
}

[[gnu::flatten]] Pending<Received> Node::receive(Match match, Slice destination) {
  const Engine::Entry entry(engine());
  auto operation = engine_->begin<Received>(match.from);
  engine_->tagged.receive(operation, match, engine_->buffer_of(destination));
  return Pending(std::move(operation));
}

Pending<Sent> Node::send(Rank to, Tag tag, const ConstStridedSlice& source) {
  const auto packed = std::make_shared<std::vector<std::byte>>(source.size());
  detail::pack(source, packed->data());
  const Engine::Entry entry(engine(), to);
  const auto operation = engine_->begin<Sent>(to);
  engine_->tagged.send(stand_in_for<Sent>(operation, [packed](const Sent&) {}), to, tag, {*packed});
  return Pending(operation);
}

Pending<Received> Node::receive(Match match, const StridedSlice& destination) {
  const auto packed = std::make_shared<std::vector<std::byte>>(destination.size());
  const auto unpack = [packed, destination](const Received& result) {
    detail::unpack(std::span(*packed).first(result.bytes), destination);
  };
  const Engine::Entry entry(engine());
  const auto operation = engine_->begin<Received>(match.from);
  engine_->tagged.receive(stand_in_for<Received>(operation, unpack), match,
                          detail::Buffer{*packed, true});
  return Pending(operation);
}

Pending<Received> Node::probe(Match match) {
  const Engine::Entry entry(engine());
  const auto operation = engine_->begin<Received>(match.from);
  engine_->tagged.probe(operation, match);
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
  std::vector<detail::OperationPtr> operations(sources.size() + 1);
  for (detail::OperationPtr& operation : operations) operation = engine_->begin<Sent>(to);
  std::vector<Pending<Sent>> handles;
  handles.reserve(operations.size());
  engine_->calls.call(operations, to, handler, arguments, std::move(sources));
  // Nothing throws from here on, since a handle that an exception destroys takes the lock.
  for (const detail::OperationPtr& operation : operations) {
    handles.emplace_back(std::static_pointer_cast<detail::OperationOf<Sent>>(operation));
  }
  Pending<Sent> landed = std::move(handles.back());
  handles.pop_back();
  return {std::move(handles), std::move(landed)};
}

Broadcasting Node::start_broadcast(uint32_t handler, std::span<const std::byte> arguments,
                                   const std::vector<ConstSlice>& buffers) {
  const Engine::Entry entry(engine());
  engine_->require_fixed_job("a broadcast");
  const auto source_free = engine_->begin<Sent>(any_rank);
  const auto everyone = engine_->begin<Sent>(any_rank);
  engine_->broadcasts.broadcast(source_free, everyone, handler, arguments,
                                engine_->buffers_of(buffers));
  return {Pending(source_free), Pending(everyone)};
}

Pending<Result> Node::share(Rank root, Slice data) {
  const Engine::Entry entry(engine(), root);
  engine_->require_fixed_job("a share");
  const auto operation = engine_->begin<Result>(root);
  detail::Buffer buffer = engine_->buffer_of(data);
  buffer.writable = root != rank();
  engine_->broadcasts.share(operation, root, std::move(buffer));
  return Pending(operation);
}

Pending<Result> Node::barrier() {
  return collective(engine(), "a barrier",
                    [this](const auto& operation) { engine_->barriers.enter(operation); });
}

Pending<Result> Node::quiescence() {
  return collective(engine(), "quiescence",
                    [this](const auto& operation) { engine_->quiescence.enter(operation); });
}

Pending<Result> Node::all_reduce(Slice values, NumberType type, Reduction reduction) {
  return collective(engine(), "an all-reduce", [&](const auto& operation) {
    engine_->collectives.all_reduce(operation, engine_->buffer_of(values), type, reduction);
  });
}

Pending<Result> Node::all_gather(ConstSlice own, Slice all) {
  return collective(engine(), "an all-gather", [&](const auto& operation) {
    engine_->collectives.all_gather(operation, own.bytes(), engine_->buffer_of(all));
  });
}

Pending<Result> Node::all_to_all(ConstSlice source, Slice destination) {
  return collective(engine(), "an all-to-all", [&](const auto& operation) {
    engine_->collectives.all_to_all(operation, engine_->buffer_of(source),
                                    engine_->buffer_of(destination));
  });
}

size_t Node::progress() { return engine().progress.deliver_ready(); }

size_t Node::progress_for(Clock::duration time) {
  return engine().progress.deliver_ready(engine_->is_closed() ? std::nullopt
                                                              : std::optional(detail::after(time)));
}

void Node::wake() { engine().progress.wake(); }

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
