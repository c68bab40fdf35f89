// One direction of an RC connection: its workload, and the model that judges it.
//
// The model knows nothing of packets. To it, the responder has at any moment done some prefix of
// the posted requests, each once and in order, and perhaps part of the next.
#pragma once

#include "simulator/faulty_network.hpp"

namespace urnic::sim {

class ReliableFlow {
 public:
  ReliableFlow(Rng& rng, FaultyNetwork& network, Qp& from, Qp& to);

  // `promptly` has any receive there first.
  void post(bool promptly);
  void deregister_something();
  // Takes the completions of both ends, and checks them and the memory.
  void observe(bool may_be_flushed);

  // The requester's QP is being reset, which ends its requests without completions.
  void expect_no_more() { is_abandoned_ = true; }
  // After both QPs have stopped: checks what is left, and starts over from the memory as it is.
  void restart();

  bool is_done() const { return ended_ == jobs_.size() || is_abandoned_; }
  // Whether the responder has had any reason to give its QP up.
  bool gave_responder_cause() const { return gave_responder_cause_; }
  uint64_t successes() const { return successes_; }

 private:
  struct Job {
    Job(Host& host, std::vector<std::byte> bytes) : local(host, std::move(bytes)) {}

    Buffer local;
    Request request;
    bool signalled = true;
    Time posted_at;
    uint64_t faults_when_posted = 0;
    // The local bytes as they were when the adapter lost the right to touch them.
    std::optional<std::vector<std::byte>> bytes_at_release;
    bool lkey_is_gone = false;
  };

  Request draw_request();
  bool needs_fence(const Request& request) const;
  void post_receive();
  uint64_t faults() const;

  void on_receive(const ibv_wc& wc);
  void on_completion(const ibv_wc& wc, bool may_be_flushed);
  void settle(Job& job);
  bool is_excused(const Job& job, ibv_wc_status status, bool may_be_flushed) const;
  void check_memory() const;

  Rng& rng_;
  FaultyNetwork& network_;
  Qp& from_;
  Qp& to_;
  Buffer target_;
  Key transient_key_;               // A second key to the target, which comes and goes.
  std::vector<std::byte> settled_;  // The target after the requests that have succeeded.

  std::deque<Job> jobs_;
  size_t succeeded_ = 0;
  size_t ended_ = 0;
  std::deque<Buffer> receives_;
  std::vector<size_t> receivers_;  // The jobs that consume a receive.
  size_t receives_ended_ = 0;
  size_t received_ = 0;
  uint64_t generation_ = 0;
  uint64_t successes_ = 0;
  bool has_failed_ = false;
  bool gave_responder_cause_ = false;
  bool is_abandoned_ = false;
};

}  // namespace urnic::sim
