#include "zerocopy/protocols/dispatcher.hpp"

namespace urnic::zerocopy::detail {
namespace {

constexpr size_t alignment = 64;

size_t padded(size_t size) { return (size + alignment - 1) / alignment * alignment; }

}  // namespace

Dispatcher::Dispatcher(Core& core, std::function<RawOffer(uint64_t)> make_offer)
    : core_(core), make_offer_(std::move(make_offer)) {}

void Dispatcher::install(uint32_t id, RawHandler& handler) {
  if (!handlers_.try_emplace(id, std::move(handler)).second) {
    throw Error(Status::invalid, "handler " + std::to_string(id) + " is installed already");
  }
}

void Dispatcher::admit(uint64_t id, Rank from, const ActiveMessage& payload, bool may_wait,
                       Placed placed) {
  Arrival& arrival =
      arrivals_[id] = {payload.handler, {from, payload.arguments}, {}, payload.total_bytes(),
                       may_wait,        std::move(placed)};
  for (const ActiveMessage::Part& part : payload.parts) arrival.sizes.push_back(part.size);
  if (awaiting_handler_ == 0 && handlers_.contains(payload.handler)) return dispatch(id);

  // The program may be about to install the handler. Later arrivals queue behind this one.
  ++awaiting_handler_;
  arrival.awaits_program = true;
  core_.scheduler.queue_callback([this, id] {
    const Progress::Guard guard(core_.progress);
    --awaiting_handler_;
    if (resume(id)) dispatch(id);
  });
}

void Dispatcher::dispatch(uint64_t id) {
  Arrival& arrival = arrivals_.at(id);
  const auto found = handlers_.find(arrival.handler);
  if (found == handlers_.end() || found->second.argument_bytes != arrival.call.arguments.size()) {
    return place(id, Status::no_handler);
  }
  if (found->second.offer) {
    arrival.awaits_program = true;
    return core_.scheduler.queue_callback(
        [this, id, &handler = found->second, from = arrival.call.from,
         arguments = arrival.call.arguments,
         sizes = arrival.sizes] { handler.offer(make_offer_(id), from, arguments, sizes); });
  }
  if (arrival.total_bytes > core_.options.library_bytes) return place(id, Status::no_memory);
  if (!arrival.may_wait) return allocate(id);
  awaiting_memory_.insert(id);
  allocate_for_waiting();
}

// Ids increase, so the oldest arrival comes first.
void Dispatcher::allocate_for_waiting() {
  while (!awaiting_memory_.empty()) {
    const uint64_t id = *awaiting_memory_.begin();
    if (library_bytes_ + arrivals_.at(id).total_bytes > core_.options.library_bytes) return;
    awaiting_memory_.erase(id);
    allocate(id);
  }
}

void Dispatcher::allocate(uint64_t id) {
  Arrival& arrival = arrivals_.at(id);
  size_t needed = 0;
  for (const size_t size : arrival.sizes) needed += padded(size);
  auto* next =
      static_cast<std::byte*>(needed != 0 ? std::aligned_alloc(alignment, needed) : nullptr);
  if (needed != 0 && next == nullptr) return place(id, Status::no_memory);
  if (next != nullptr) arrival.call.memory.reset(next, [](void* memory) { std::free(memory); });
  library_bytes_ += arrival.library_bytes = arrival.total_bytes;

  std::vector<Buffer> buffers;
  for (const size_t size : arrival.sizes) {
    buffers.push_back({{next, size}, true});
    next += padded(size);
  }
  place(id, Status::ok, std::move(buffers));
}

void Dispatcher::place(uint64_t id, Status status, std::vector<Buffer> buffers) {
  Arrival& arrival = arrivals_.at(id);
  for (const Buffer& buffer : buffers) arrival.call.buffers.emplace_back(buffer.memory);
  std::exchange(arrival.placed, nullptr)(status, std::move(buffers));
}

bool Dispatcher::resume(uint64_t id) {
  Arrival& arrival = arrivals_.at(id);
  arrival.awaits_program = false;
  if (!arrival.outcome) return true;
  remove(id);
  return false;
}

void Dispatcher::post(uint64_t id, const OperationPtr& operation, std::vector<Buffer> buffers) {
  Arrival& arrival = arrivals_.at(id);
  if (buffers.size() != arrival.sizes.size()) {
    throw Error(Status::invalid, "the offer is of " + std::to_string(arrival.sizes.size()) +
                                     " buffers, but " + std::to_string(buffers.size()) +
                                     " were posted");
  }
  arrival.posting = operation;
  operation->result->peer = arrival.call.from;
  if (!resume(id)) return;
  watch_for_abandonment(id);
  for (size_t index = 0; index < buffers.size(); ++index) {
    if (buffers[index].memory.size() < arrival.sizes[index]) return place(id, Status::too_small);
    buffers[index] = buffers[index].part(0, arrival.sizes[index]);
  }
  place(id, Status::ok, std::move(buffers));
}

// Cancelling a posting does nothing, since its caller may have been told that the call has landed.
// An abandoned one ends when its bytes have, and its handler does not run.
void Dispatcher::watch_for_abandonment(uint64_t id) {
  arrivals_.at(id).posting->abort = [this, id](Status why) {
    const Arrival& arrival = arrivals_.at(id);
    if (!arrival.posting->abandoned) return watch_for_abandonment(id);
    if (arrival.outcome) core_.scheduler.finish(arrival.posting, why);
  };
}

void Dispatcher::refuse(uint64_t id) {
  if (resume(id)) place(id, Status::refused);
}

void Dispatcher::complete(uint64_t id, Status status, std::function<void()> then) {
  Arrival& arrival = arrivals_.at(id);
  assert(!arrival.outcome);
  arrival.outcome = status;
  arrival.then = std::move(then);
  awaiting_memory_.erase(id);
  if (arrival.awaits_program) return;
  if (arrival.posting && arrival.posting->abandoned) arrival.outcome = Status::cancelled;
  if (arrival.outcome != Status::ok) return remove(id);

  // The references stay valid, since only this callback removes the arrival.
  core_.scheduler.queue_callback([this, id, &arrival, &handler = handlers_.at(arrival.handler)] {
    const auto leave = [id](Dispatcher* dispatcher) {
      const Progress::Guard guard(dispatcher->core_.progress);
      dispatcher->remove(id);
    };
    const std::unique_ptr<Dispatcher, decltype(leave)> on_exit(this, leave);
    if (!arrival.posting || !arrival.posting->abandoned) handler.run(arrival.call);
  });
}

void Dispatcher::remove(uint64_t id) {
  const auto entry = arrivals_.extract(id);
  const Arrival& arrival = entry.mapped();
  assert(arrival.outcome && library_bytes_ >= arrival.library_bytes);
  library_bytes_ -= arrival.library_bytes;
  if (arrival.posting)
    core_.scheduler.finish(arrival.posting, *arrival.outcome, arrival.total_bytes);
  arrival.then();
  if (!awaiting_memory_.empty()) core_.scheduler.defer([this] { allocate_for_waiting(); });
}

}  // namespace urnic::zerocopy::detail
