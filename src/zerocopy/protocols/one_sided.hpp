// The initiator's side of get, put and atomics, and their order under fence and flush.
#pragma once

#include "zerocopy/protocols/exposure_table.hpp"

namespace urnic::zerocopy::detail {

// The fields of a RemoteSlice.
struct Target {
  Rank owner;
  uint64_t id;
  uint64_t offset;
  uint64_t size;
};

class OneSided {
 public:
  OneSided(Core& core, ExposureTable& exposures);

  // Returns the loan's id.
  uint64_t open_loan(const Ptr<Transferred>& operation, Buffer buffer, Direction use,
                     Rank initiator);
  void transfer(const Ptr<Transferred>& operation, Direction direction, Target target,
                Buffer local);
  // The extents count from the start of `local` and of the target's region or loan.
  void transfer(const Ptr<Transferred>& operation, Direction direction, Target target, Buffer local,
                Extents extents);
  void atomic(const Ptr<Fetched>& operation, Target target, AtomicRequest request);
  void fence(Rank peer);
  void flush(const OperationPtr& operation, Rank peer);

 private:
  // One operation, from its call until its last response or transfer has ended.
  struct Access {
    uint64_t number;
    OperationPtr operation;
    Target target;
    std::function<void(const std::shared_ptr<Access>&)> start;
    Direction direction = Direction::get;
    Buffer local{};
    Extents extents{};
    bool fits = true;
    bool uses_loan = false;
    bool uses_rkey = false;
  };
  using AccessPtr = std::shared_ptr<Access>;

  struct Flush {
    uint64_t after;
    std::function<void(Status)> done;
  };

  struct RkeyUse {
    size_t transfers = 0;
    bool is_revoked = false;  // The owner waits for them to end.
  };

  struct Peer {
    void cache(const Grant& grant);
    void drop(uint64_t id);

    // Addresses and rkeys come only from the owner, and are cached until it revokes them.
    std::unordered_map<uint64_t, Grant> grants;
    std::set<std::pair<uint64_t, uint64_t>> lookups;  // Pairs of an id and an access number.
    std::set<uint64_t> loans_in_use;
    std::map<uint64_t, RkeyUse> rkeys_in_use;
    std::map<uint64_t, std::function<void(const Response&)>> awaited;

    std::set<uint64_t> unfinished;
    uint64_t fence = 0;
    std::map<uint64_t, std::pair<uint64_t, AccessPtr>> fenced;  // Each awaits the given fence.
    std::deque<Flush> flushes;
  };

  void submit_transfer(const Ptr<Transferred>& operation, Access access);
  void submit(Access access);
  void admit(const AccessPtr& access, std::function<void()> proceed);
  void look_up(const AccessPtr& access, const Ptr<Transferred>& operation);
  void start_transfer(const AccessPtr& access, const Ptr<Transferred>& operation,
                      const Grant& grant);
  void reverse(const AccessPtr& access, const Ptr<Transferred>& operation);
  void complete(const AccessPtr& access, Status status, Mode mode = Mode::automatic);
  void advance(Rank peer);

  void on_response(Message& message, const Response& response);
  void on_grant(Message& message, const Grant& grant);
  void on_revoke(Message& message, uint64_t id);
  void on_cancel(Message& message, uint64_t id);
  void on_failure(Rank peer);

  Core& core_;
  ExposureTable& exposures_;
  std::map<Rank, Peer> peers_;
  uint64_t last_number_ = 0;
};

}  // namespace urnic::zerocopy::detail
