// Handlers, and the receiver's choice of where an arriving call or broadcast lands.
#pragma once

#include "urnic/zerocopy/call.hpp"
#include "zerocopy/protocols/parcel.hpp"

namespace urnic::zerocopy::detail {

class Inbox {
 public:
  // With a buffer of the right size for each part, or with the reason why there are none.
  using Placed = std::function<void(Status, std::vector<Buffer>)>;

  Inbox(Core& core, std::function<RawOffer(uint64_t)> make_offer);

  void install(uint32_t id, RawHandler& handler);
  // For a closed node, without the lock: the program's closures may own regions and offers.
  void drop_handlers() { handlers_.clear(); }

  // Calls `placed` at most once, perhaps from inside. Without `may_wait`, library memory is given
  // at once, and whoever sends must keep it within bounds.
  void admit(uint64_t id, Rank from, const Parcel& parcel, bool may_wait, Placed placed);
  // Once for each arrival, placed or not. With ok the handler runs. `then` is called when the
  // arrival takes no more memory.
  void conclude(uint64_t id, Status status, std::function<void()> then);

  // The program's decision on an offer.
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

    bool is_with_program = false;
    size_t library_bytes = 0;
    OperationPtr posting{};
    std::optional<Status> verdict{};
    std::function<void()> then{};
  };

  void dispatch(uint64_t id);
  void place(uint64_t id, Status status, std::vector<Buffer> buffers = {});
  void provide(uint64_t id);
  void provide_for_waiting();
  // Returns whether the arrival is still to be placed.
  bool take_back(uint64_t id);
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
