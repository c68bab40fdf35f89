// One direction of an iWARP connection: its workload, and the model that judges it.
//
// The model knows nothing of FPDUs. A successful SEND or WRITE only frees its buffer; a response or
// a receive shows that all before it has been done, each once and in order.
#pragma once

#include "simulator/world.hpp"

namespace urnic::sim {

class StreamFlow {
 public:
  StreamFlow(Rng& rng, Qp& from, Qp& to);

  void post();
  // Takes away a key that a request in flight may need.
  void deregister_something();
  // Takes the completions of both ends, and checks them. Failures need `is_excused`.
  void observe(bool is_excused);
  // Once all has come to rest.
  void check_the_end(bool was_unharmed) const;

  uint64_t successes() const { return successes_; }

 private:
  struct Job {
    Job(Host& host, const std::vector<std::byte>& bytes) : local(host, bytes), payload(bytes) {}

    Buffer local;
    std::vector<std::byte> payload;  // What is to be sent, or to come back.
    Request request;
    bool signalled = true;
    bool lkey_is_gone = false;
  };

  Request draw_request();
  void on_completion(const ibv_wc& wc, bool is_excused);
  void on_receive(const ibv_wc& wc, bool is_excused);

  Rng& rng_;
  Qp& from_;
  Qp& to_;
  Buffer target_;
  Key transient_key_;
  std::vector<std::byte> at_first_;
  std::vector<std::byte> at_last_;  // The target after all that has been posted.
  std::deque<Job> jobs_;
  std::deque<Buffer> receives_;
  std::vector<size_t> receivers_;  // The jobs that consume a receive.
  size_t ended_ = 0;
  size_t receives_ended_ = 0;
  size_t known_done_ = 0;
  uint64_t successes_ = 0;
  bool has_failed_ = false;
};

}  // namespace urnic::sim
