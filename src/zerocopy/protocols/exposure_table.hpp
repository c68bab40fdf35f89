// The target's side of every transfer: the memory that peers may access, by id. An exposure is a
// region, which allows any number of transfers, or a loan, which allows one.
#pragma once

#include <set>

#include "zerocopy/protocols/core.hpp"
#include "zerocopy/transport/local_peer.hpp"

namespace urnic::zerocopy::detail {

struct Lookup {
  uint64_t request;
  uint64_t id;
};

// Asks the owner of `id` to do the transfer itself, and then to end the loan `local`. The extents
// follow, as the sender sees them.
struct Reverse {
  uint64_t id;
  Grant local;
  Field<Direction, Direction::put> direction;
  ModeField mode;
};

enum class AtomicOp : uint8_t { add, exchange, compare_exchange };

struct AtomicRequest {
  uint64_t request;
  uint64_t id;
  uint64_t offset;
  uint64_t operand;
  uint64_t expected;
  Field<AtomicOp, AtomicOp::compare_exchange> op;
  uint32_t unused = 0;
};

struct Response {
  uint64_t request;
  uint64_t previous = 0;
  Grant grant{};
  StatusField status{};
  uint32_t unused = 0;
};

class ExposureTable {
 public:
  using Ended = std::function<void(const Transferred&)>;

  explicit ExposureTable(Core& core);

  // Returns the new loan's id. Its grant has an rkey if the buffer is pinned. The loan ends when
  // the initiator sends LoanEnded or fails.
  uint64_t open_loan(Buffer buffer, Direction use, Rank initiator, Ended ended);
  Grant grant(uint64_t id, Rank peer);
  // Ends a loan that the initiator no longer accesses. Does nothing if the loan has ended.
  void end(uint64_t id, Transferred result);
  // Asks the initiator, with a message of this type, to end the loan if its transfer has not begun.
  void cancel(uint64_t id, Type type, Status why);

  void expose_region(uint64_t region);
  // Revokes the region's grants, and waits for the transfers that have begun.
  void withdraw_region(uint64_t region);

 private:
  struct Exposure {
    ~Exposure() { canary = 0; }

    Buffer buffer;
    uint32_t rights = 0;
    Rank initiator = any_rank;
    Ended ended;
    Status cancel_status = Status::cancelled;
    std::set<Rank> granted_to;
    std::set<Rank> have_rkey;
    int transfers = 0;
    bool withdrawn = false;
    std::atomic<uint64_t> canary = 0;
    std::optional<LocalExposure> local;
  };

  Exposure& expose(uint64_t id, Buffer buffer, uint32_t rights);
  // Returns null unless the peer may use `id`. A loan binds to the first peer that names it.
  Exposure* claim(uint64_t id, Rank peer);
  void on_lookup(Message& message, const Lookup& lookup);
  void on_reverse(Message& message, const Reverse& request);
  void on_atomic(Message& message, const AtomicRequest& request);
  void on_loan_ended(Message& message, const LoanEnded& notice);
  void on_revoked(Message& message, uint64_t id);
  void on_failure(Rank peer);

  Core& core_;
  std::unordered_map<uint64_t, Exposure> entries_;
};

}  // namespace urnic::zerocopy::detail
