// The owner's side of every transfer: what peers may touch, by id, and what they ask to have done.
#pragma once

#include <set>

#include "zerocopy/protocols/core.hpp"
#include "zerocopy/transport/neighbour.hpp"

namespace urnic::zerocopy::detail {

struct Lookup {
  uint64_t request;
  uint64_t id;
};

// Asks the owner of `id` to do the moving. It ends the loan `local` when it has.
struct Reverse {
  uint64_t id;
  uint64_t offset;
  Grant local;
  Field<Direction, Direction::put> direction;
  ModeField mode;
};

enum class Arithmetic : uint8_t { add, exchange, compare_exchange };

struct AtomicRequest {
  uint64_t request;
  uint64_t id;
  uint64_t offset;
  uint64_t operand;
  uint64_t expected;
  Field<Arithmetic, Arithmetic::compare_exchange> arithmetic;
  uint32_t unused = 0;
};

struct Answer {
  uint64_t request;
  uint64_t previous = 0;
  Grant grant{};
  StatusField status{};
  uint32_t unused = 0;
};

class Lender {
 public:
  using Ended = std::function<void(const Transferred&)>;

  explicit Lender(Core& core);

  // Opens a loan for one transfer, with a key if the buffer is pinned. It ends when the borrower
  // says so or fails. Returns its id.
  uint64_t lend(Buffer buffer, Direction use, Rank borrower, Ended ended);
  Grant grant(uint64_t id, Rank peer);
  // For when the borrower is known to touch it no more. Does nothing if the loan has ended.
  void end(uint64_t id, Transferred result);
  // Asks the borrower, with a message of type `recall`, to end the loan if it has not begun.
  void recall(uint64_t id, Type recall, Status why);

  void expose_region(uint64_t region);
  // Waits for what this node is moving to or from the region.
  void withdraw_region(uint64_t region);

 private:
  struct Exposure {
    ~Exposure() { seal = 0; }

    Buffer buffer;
    uint32_t rights = 0;
    Rank borrower = any_rank;
    Ended ended;
    Status recalled = Status::cancelled;
    std::set<Rank> grantees;
    int moving = 0;
    bool withdrawn = false;
    std::atomic<uint64_t> seal = 0;
    std::optional<Listing> listing;
  };

  Exposure& expose(uint64_t id, Buffer buffer, uint32_t rights);
  // Binds a loan to the first peer that names it.
  Exposure* claim(uint64_t id, Rank peer);
  void on_lookup(Message& message, const Lookup& lookup);
  void on_reverse(Message& message, const Reverse& request);
  void on_atomic(Message& message, const AtomicRequest& request);
  void on_loan_ended(Message& message, const LoanEnded& news);
  void on_failure(Rank peer);

  Core& core_;
  std::unordered_map<uint64_t, Exposure> exposures_;
};

}  // namespace urnic::zerocopy::detail
