#include "zerocopy/protocols/inbox.hpp"

namespace urnic::zerocopy::detail {
namespace {

constexpr size_t alignment = 64;

size_t padded(size_t size) { return (size + alignment - 1) / alignment * alignment; }

}  // namespace

Inbox::Inbox(Core& core, std::function<RawOffer(uint64_t)> make_offer)
    : core_(core), make_offer_(std::move(make_offer)) {}

void Inbox::install(uint32_t id, RawHandler& handler) {
  if (!handlers_.try_emplace(id, std::move(handler)).second) {
    throw Error(Status::invalid, "handler " + std::to_string(id) + " is installed already");
  }
}

void Inbox::admit(uint64_t id, Rank from, const Parcel& parcel, bool may_wait, Placed placed) {
  Arrival& arrival =
      arrivals_[id] = {parcel.handler, {from, parcel.arguments}, {}, parcel.total_bytes(),
                       may_wait,       std::move(placed)};
  for (const Parcel::Part& part : parcel.parts) arrival.sizes.push_back(part.size);
  if (awaiting_handler_ == 0 && handlers_.contains(parcel.handler)) return dispatch(id);

  // The program may be about to install it. Later arrivals queue behind, to keep their order.
  ++awaiting_handler_;
  arrival.is_with_program = true;
  core_.scheduler.tell([this, id] {
    const Driver::Guard guard(core_.driver);
    --awaiting_handler_;
    if (take_back(id)) dispatch(id);
  });
}

void Inbox::dispatch(uint64_t id) {
  Arrival& arrival = arrivals_.at(id);
  const auto found = handlers_.find(arrival.handler);
  if (found == handlers_.end() || found->second.argument_bytes != arrival.call.arguments.size()) {
    return place(id, Status::no_handler);
  }
  if (found->second.offer) {
    arrival.is_with_program = true;
    return core_.scheduler.tell([this, id, &handler = found->second, from = arrival.call.from,
                                 arguments = arrival.call.arguments, sizes = arrival.sizes] {
      handler.offer(make_offer_(id), from, arguments, sizes);
    });
  }
  if (arrival.total_bytes > core_.options.library_bytes) return place(id, Status::no_memory);
  if (!arrival.may_wait) return provide(id);
  awaiting_memory_.insert(id);
  provide_for_waiting();
}

// Ids rise, so the oldest comes first.
void Inbox::provide_for_waiting() {
  while (!awaiting_memory_.empty()) {
    const uint64_t id = *awaiting_memory_.begin();
    if (library_bytes_ + arrivals_.at(id).total_bytes > core_.options.library_bytes) return;
    awaiting_memory_.erase(id);
    provide(id);
  }
}

void Inbox::provide(uint64_t id) {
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

void Inbox::place(uint64_t id, Status status, std::vector<Buffer> buffers) {
  Arrival& arrival = arrivals_.at(id);
  for (const Buffer& buffer : buffers) arrival.call.buffers.emplace_back(buffer.memory);
  std::exchange(arrival.placed, nullptr)(status, std::move(buffers));
}

bool Inbox::take_back(uint64_t id) {
  Arrival& arrival = arrivals_.at(id);
  arrival.is_with_program = false;
  if (!arrival.verdict) return true;
  remove(id);
  return false;
}

void Inbox::post(uint64_t id, const OperationPtr& operation, std::vector<Buffer> buffers) {
  Arrival& arrival = arrivals_.at(id);
  if (buffers.size() != arrival.sizes.size()) {
    throw Error(Status::invalid, "the offer is of " + std::to_string(arrival.sizes.size()) +
                                     " buffers, but " + std::to_string(buffers.size()) +
                                     " were posted");
  }
  arrival.posting = operation;
  operation->result->peer = arrival.call.from;
  if (!take_back(id)) return;
  for (size_t index = 0; index < buffers.size(); ++index) {
    if (buffers[index].memory.size() < arrival.sizes[index]) return place(id, Status::too_small);
    buffers[index] = buffers[index].part(0, arrival.sizes[index]);
  }
  place(id, Status::ok, std::move(buffers));
}

void Inbox::refuse(uint64_t id) {
  if (take_back(id)) place(id, Status::refused);
}

void Inbox::conclude(uint64_t id, Status status, std::function<void()> then) {
  Arrival& arrival = arrivals_.at(id);
  arrival.verdict = status;
  arrival.then = std::move(then);
  awaiting_memory_.erase(id);
  if (arrival.is_with_program) return;
  if (status != Status::ok) return remove(id);

  // Nothing else touches the arrival until this has removed it.
  core_.scheduler.tell([this, id, &call = arrival.call, &handler = handlers_.at(arrival.handler)] {
    const auto leave = [id](Inbox* inbox) {
      const Driver::Guard guard(inbox->core_.driver);
      inbox->remove(id);
    };
    const std::unique_ptr<Inbox, decltype(leave)> also_on_a_throw(this, leave);
    handler.run(call);
  });
}

void Inbox::remove(uint64_t id) {
  const auto entry = arrivals_.extract(id);
  const Arrival& arrival = entry.mapped();
  library_bytes_ -= arrival.library_bytes;
  if (arrival.posting)
    core_.scheduler.finish(arrival.posting, *arrival.verdict, arrival.total_bytes);
  arrival.then();
  if (!awaiting_memory_.empty()) core_.scheduler.defer([this] { provide_for_waiting(); });
}

}  // namespace urnic::zerocopy::detail
