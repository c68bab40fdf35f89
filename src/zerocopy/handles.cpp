// Implements the public handles other than Node: pending operations, regions and offers.
#include "zerocopy/engine.hpp"

namespace urnic::zerocopy {
namespace detail {

void wait_for(Operation& operation) {
  Engine& engine = *operation.engine;
  try {
    while (!operation.delivered) engine.progress.deliver_next(engine.is_closed(), &operation);
  } catch (...) {
    operation.interrupted = true;
    throw;
  }
}

void continue_with(const OperationPtr& operation, std::function<void()> next) {
  if (!operation->engine) {
    next();
  } else if (operation->delivered) {
    const Engine::Entry entry(*operation->engine);
    operation->engine->scheduler.queue_callback([operation, next = std::move(next)] { next(); });
  } else if (operation->continuation) {
    operation->continuation = [first = std::move(operation->continuation), next = std::move(next)] {
      first();
      next();
    };
  } else {
    operation->continuation = std::move(next);
  }
}

void cancel(Operation& operation) {
  if (operation.delivered) return;
  const Progress::Guard guard(operation.engine->progress);
  Scheduler::abort(operation, Status::cancelled);
}

void set_deadline(Operation& operation, Time deadline) {
  if (operation.delivered) return;
  const Progress::Guard guard(operation.engine->progress);
  operation.engine->scheduler.set_deadline(operation, deadline);
}

Time after(Clock::duration time) {
  const Time now = Clock::now();
  return time < never - now ? now + time : never;
}

void throw_failure(const Operation& operation) {
  const Result& result = *operation.result;
  std::string text(describe(result.status));
  if (operation.engine && result.peer != any_rank) {
    const Progress::Guard guard(operation.engine->progress);
    const std::string cause =
        result.status == Status::peer_failed ? operation.engine->network.failure(result.peer) : "";
    text += " (rank " + std::to_string(result.peer) + (cause.empty() ? "" : ": " + cause) + ")";
  }
  throw Error(result.status, text);
}

RawOffer& RawOffer::operator=(RawOffer&& other) noexcept {
  RawOffer taken(std::move(other));
  engine_.swap(taken.engine_);
  std::swap(id_, taken.id_);
  return *this;
}

Pending<Result> RawOffer::post(const std::vector<Slice>& buffers) {
  if (!engine_) throw Error(Status::invalid, "the offer has been answered already");
  Ptr<Result> operation;
  {
    const Engine::Entry entry(*engine_);
    operation = engine_->begin<Result>(any_rank);
    engine_->dispatcher.post(id_, operation, engine_->buffers_of(buffers));
  }
  engine_.reset();
  return Pending(operation);
}

void RawOffer::refuse() noexcept {
  if (const std::shared_ptr<Engine> engine = std::move(engine_)) {
    const Progress::Guard guard(engine->progress);
    if (!engine->is_closed()) engine->dispatcher.refuse(id_);
  }
}

}  // namespace detail

using detail::Engine;

template <typename Byte>
BasicRegion<Byte>::~BasicRegion() {
  if (!engine_) return;
  const detail::Progress::Guard guard(engine_->progress);
  engine_->exposures.withdraw_region(Engine::region_of(whole_));
  engine_->registry.remove(Engine::region_of(whole_));
}

template <typename Byte>
bool BasicRegion<Byte>::is_registered() const {
  if (!engine_) return false;
  const detail::Progress::Guard guard(engine_->progress);
  return !engine_->registry.whole(Engine::region_of(whole_)).region->current.expired();
}

template <typename Byte>
RemoteSlice BasicRegion<Byte>::remote() const {
  if (!engine_) throw Error(Status::invalid, "the region is empty, or has been moved from");
  const Engine::Entry entry(*engine_);
  engine_->exposures.expose_region(Engine::region_of(whole_));
  return engine_->remote_slice(Engine::region_of(whole_), size());
}

template class BasicRegion<std::byte>;
template class BasicRegion<const std::byte>;

}  // namespace urnic::zerocopy
