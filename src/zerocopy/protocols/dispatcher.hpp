// Dispatches arriving calls and broadcasts: finds each its buffers, and then runs its handler.
#pragma once

#include "urnic/zerocopy/call.hpp"
#include "zerocopy/protocols/active_message.hpp"

namespace urnic::zerocopy::detail {

class Dispatcher {
 public:
  // Gets a buffer of the right size for each part, or the reason why there are none.
  using Placed = std::function<void(Status, std::vector<Buffer>)>;

  Dispatcher(Core& core, std::function<RawOffer(uint64_t)> make_offer);

  void install(uint32_t id, RawHandler& handler);
  // Call this after closing and without the lock, since a handler may own regions and offers.
  void drop_handlers() { handlers_.clear(); }

  // Calls `placed` at most once, perhaps inside this call. Without `may_wait`, library memory is
  // allocated at once, and the sender's protocol must bound it.
  void admit(uint64_t id, Rank from, const ActiveMessage& payload, bool may_wait, Placed placed);
  // Call this once for each arrival, placed or not. With Status::ok the handler runs. `then` is
  // called when the arrival has released its memory.
  void complete(uint64_t id, Status status, std::function<void()> then);

  // These two carry the program's decision on an offer.
  void post(uint64_t id, const OperationPtr& operation, std::vector<Buffer> buffers);
  void refuse(uint64_t id);

  bool is_empty() const { return arrivals_.empty(); }
  size_t library_bytes() const { return library_bytes_; }

 private:
  struct Arrival {
    uint32_t handler;
    RawCall call;
    std::vector<size_t> sizes;
    size_t total_bytes;
    bool may_wait;
    Placed placed;

    bool awaits_program = false;
    size_t library_bytes = 0;
    OperationPtr posting{};
    std::optional<Status> outcome{};
    std::function<void()> then{};
  };

  void dispatch(uint64_t id);
  void place(uint64_t id, Status status, std::vector<Buffer> buffers = {});
  void allocate(uint64_t id);
  void allocate_for_waiting();
  // Ends the wait for the program. Returns false, and removes the arrival, if it has completed.
  bool resume(uint64_t id);
  void watch_for_abandonment(uint64_t id);
  void remove(uint64_t id);

  Core& core_;
  std::function<RawOffer(uint64_t)> make_offer_;
  std::map<uint32_t, RawHandler> handlers_;
  std::unordered_map<uint64_t, Arrival> arrivals_;
  std::set<uint64_t> awaiting_memory_;
  size_t awaiting_handler_ = 0;
  size_t library_bytes_ = 0;
};

}  // namespace urnic::zerocopy::detail
