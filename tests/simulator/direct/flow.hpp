// An RC connection with a sending and a receiving thread, and the model that judges them.
//
// The sender posts a round of requests and waits for them all before it posts more, so no later
// message can hide a lost wake-up. The model knows no rings: it runs the requests in order on a
// copy of the target, and poisons every buffer as soon as verbs gives it back.
#pragma once

#include "adapter/core/short_path.hpp"
#include "adapter/transport/direct/engine/event_offerer.hpp"
#include "simulator/direct/process.hpp"

namespace urnic::sim {

class Flow {
 public:
  // With `may_fail`, a process may die, and the flow may withdraw a key, a right or a QP.
  Flow(Fabric& fabric, Process& from, Process& to, bool may_fail);

  bool is_done() const;
  std::string describe() const;
  // Once the machine is at rest.
  void check_memory() const;
  uint64_t successes() const { return succeeded_; }

 private:
  // How a thread waits for a CQE. A `passive` receiver makes no call until the sender has finished.
  enum class Waiting : uint8_t { polls, sleeps_on_event, polls_then_sleeps, passive };
  enum class Withdrawal : uint8_t { none, rkey, rights, responder_qp, requester_qp };

  struct End final : core::CompletionSink {
    End(Process& process, Waiting waiting);
    void raise(ibv_event_type /*event*/) override {}
    void notify() override;
    // What ibv_get_cq_event does once it has read a count.
    void take_event();

    Process& process;
    Waiting waiting;
    core::CompletionQueue cq;
    core::QueuePair qp;
    uint16_t channel;  // The number of its completion channel, and the index of its offer.
    unsigned& event_count;
    direct::EventOfferer offerer;
    unsigned events = 0;
    bool count_was_read = false;
    bool is_connected = false;
    bool is_finished = false;
  };

  struct Job {
    Request request;
    std::vector<std::byte> local;
    std::vector<std::byte> expected;  // What it sends, or what it must fetch.
    std::vector<std::byte> received{};
    bool fenced = false;
    bool signalled = true;
    bool ends_round = false;
    bool is_poisoned = false;
  };

  void plan_round(std::vector<std::byte>& target);
  Request draw_request(ConstBytes target);
  ibv_sge register_buffer(End& end, Bytes buffer) const;
  void connect(End& end, const End& peer);
  std::optional<ibv_wc> poll(End& end);
  std::optional<ibv_wc> await_cqe(End& end, const std::function<bool()>& gives_up);
  void pause(Duration longest);

  void run_sender();
  void post(size_t index);
  bool post_short(const core::ShortRequest& work);
  void on_send_cqe(const ibv_wc& wc);
  void run_receiver();
  void on_receive_cqe(const ibv_wc& wc);
  void withdraw();

  Fabric& fabric_;
  Rng& rng_;
  End sender_;
  End receiver_;
  ibv_qp_attr attributes_ = Qp::usual_attributes();
  Duration longest_pause_;
  Withdrawal withdrawal_ = Withdrawal::none;
  bool is_withdrawing_ = false;
  bool has_withdrawn_ = false;

  std::vector<std::byte> target_;
  Key rkey_{};
  std::vector<Job> jobs_;
  std::deque<std::vector<std::byte>> target_after_round_;
  std::vector<size_t> receive_jobs_;
  size_t posted_ = 0;
  size_t ended_ = 0;
  size_t succeeded_ = 0;
  size_t received_ = 0;
};

}  // namespace urnic::sim
