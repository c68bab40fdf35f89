// Implements when_all, when_any and Scope, and what happens to an operation that is abandoned.
#include "urnic/zerocopy/combine.hpp"

#include "zerocopy/base/exceptions.hpp"
#include "zerocopy/engine.hpp"

namespace urnic::zerocopy {
namespace detail {
namespace {

// Sums the bytes, until the first failure takes their place.
void accumulate(Result& total, const Result& part) {
  if (!total) return;
  total.bytes += part.bytes;
  if (!part) total = part;
}

// The when_all of nothing is complete from the start, and has no node.
Engine* common_engine(const Operations& parts) {
  Engine* engine = nullptr;
  for (const OperationPtr& part : parts) {
    if (!part) throw Error(Status::invalid, "an operation has been moved from");
    if (engine != nullptr && part->engine && part->engine.get() != engine) {
      throw Error(Status::invalid, "the operations belong to different nodes");
    }
    if (part->engine) engine = part->engine.get();
  }
  return engine;
}

template <typename Outcome>
Pending<Outcome> completed(const Outcome& outcome) {
  const auto operation = std::make_shared<OperationOf<Outcome>>();
  operation->outcome = outcome;
  operation->finished = operation->delivered = true;
  return Pending(operation);
}

bool has_finished(const OperationPtr& operation) {
  return !operation->engine || operation->finished;
}

// Ends a when_all or a when_any, and leaves nothing of it with the parts that go on.
void finish_whole(const OperationPtr& whole, const Result& result) {
  for (const OperationPtr& part : std::exchange(whole->parts, {})) {
    std::erase_if(part->observers,
                  [&](const Operation::Observer& one) { return one.owner == whole.get(); });
  }
  whole->result->peer = result.peer;
  whole->engine->scheduler.finish(whole, result.status, result.bytes);
}

Pending<Result> all_after(const Result& earlier, Operations parts) {
  Engine* engine = common_engine(parts);
  if (engine == nullptr) return completed(earlier);
  const Progress::Guard guard(engine->progress);
  const auto whole = engine->begin<Result>(any_rank);
  whole->parts = std::move(parts);
  const auto left = std::make_shared<size_t>(1);
  const auto count = [whole, left, earlier] {
    if (--*left != 0 || whole->finished) return;
    Result total = earlier;
    for (const OperationPtr& part : whole->parts) accumulate(total, *part->result);
    finish_whole(whole, total);
  };
  whole->abort = [whole = whole.get()](Status why) {
    for (const OperationPtr& part : whole->parts) Scheduler::abort(*part, why);
  };
  for (const OperationPtr& part : whole->parts) {
    if (has_finished(part)) continue;
    ++*left;
    part->observers.push_back({whole.get(), count});
  }
  count();
  return Pending(whole);
}

// Cancels the operation, and adds to `awaited` what must finish before its buffers are safe. A part
// that has a handle of its own is left to that handle.
void abandon(const OperationPtr& operation, Operations& awaited) {
  if (operation->finished) return;
  operation->abandoned = true;
  if (operation->parts.empty()) {
    awaited.push_back(operation);
    return Scheduler::abort(*operation, Status::cancelled);
  }
  for (const OperationPtr& part : operation->parts) {
    if (part->handles == 0) abandon(part, awaited);
  }
  finish_whole(operation, {Status::cancelled});
}

// Everything is cancelled before the first wait, since one may end only after another. No callback
// runs meanwhile.
void abandon_all(const Operations& operations) {
  Operations awaited;
  for (const OperationPtr& operation : operations) {
    if (operation->delivered) continue;
    const Progress::Guard guard(operation->engine->progress);
    abandon(operation, awaited);
  }
  for (const OperationPtr& operation : awaited) {
    const Progress::Guard guard(operation->engine->progress);
    operation->engine->progress.work_until([&] { return operation->finished; });
  }
}

}  // namespace

// An operation with a callback was meant to outlive its handle, unless the program waited for it.
void on_last_handle(const OperationPtr& operation) noexcept {
  if (std::uncaught_exceptions() <= operation->exceptions) return;
  if (!operation->continuation || operation->interrupted) abandon_all({operation});
}

Pending<Result> all_of(Operations parts) { return all_after({}, std::move(parts)); }

Pending<First> first_of(Operations parts) {
  if (parts.empty()) throw Error(Status::invalid, "when_any of no operations would never complete");
  Engine* engine = common_engine(parts);
  if (engine == nullptr) return completed(First{*parts.front()->result});
  const Progress::Guard guard(engine->progress);
  const auto whole = engine->begin<First>(any_rank);
  whole->parts = std::move(parts);
  const auto choose = [whole](size_t index) {
    if (whole->finished) return;
    whole->outcome.index = index;
    finish_whole(whole, Result(*whole->parts[index]->result));
  };
  const auto first = std::ranges::find_if(whole->parts, has_finished);
  if (first != whole->parts.end()) {
    choose(first - whole->parts.begin());
    return Pending(whole);
  }
  whole->abort = [whole](Status why) { finish_whole(whole, {why}); };
  for (size_t index = 0; index < whole->parts.size(); ++index) {
    whole->parts[index]->observers.push_back({whole.get(), std::bind_front(choose, index)});
  }
  return Pending(whole);
}

}  // namespace detail

// A callback may add more operations, which are cancelled in turn.
Scope::~Scope() {
  while (!handles_.empty()) {
    const std::vector<detail::Handle> handles = std::exchange(handles_, {});
    const detail::Operations operations = detail::operations_of(handles);
    detail::abandon_all(operations);
    for (const detail::OperationPtr& operation : operations) {
      try {
        if (!operation->delivered) operation->engine->progress.deliver_early(operation);
      } catch (...) {
        detail::throw_later(std::current_exception());
      }
    }
  }
}

// Completed operations are dropped now and then, so a scope may live as long as a server.
void Scope::keep(const detail::Handle& handle) {
  if (!operation_of(handle)) throw Error(Status::invalid, "an operation has been moved from");
  if (handles_.size() == handles_.capacity()) {
    std::erase_if(handles_, [this](const detail::Handle& one) {
      const detail::Operation& operation = *operation_of(one);
      if (operation.delivered) detail::accumulate(completed_, *operation.result);
      return operation.delivered;
    });
    handles_.reserve(2 * handles_.size());
  }
  handles_.push_back(handle);
}

Loan Scope::add(Loan loan) {
  keep(loan.used);
  return loan;
}

Calling Scope::add(Calling calling) {
  for (const Pending<Sent>& buffer : calling.buffers) keep(buffer);
  keep(calling.landed);
  return calling;
}

Broadcasting Scope::add(Broadcasting broadcasting) {
  keep(broadcasting.source_free);
  keep(broadcasting.everyone);
  return broadcasting;
}

Pending<Result> Scope::join() const {
  return detail::all_after(completed_, detail::operations_of(handles_));
}

}  // namespace urnic::zerocopy
