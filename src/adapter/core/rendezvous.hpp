// Fetches the data of matched rendezvous requests: a READ, and then a FIN for the sender. It owns
// the send queue of its QP, whose completions come to a CQ that the program never sees.
#pragma once

#include <infiniband/tm_types.h>

#include <deque>

#include "adapter/core/completion_queue.hpp"
#include "adapter/core/receive_queue.hpp"

namespace urnic::core {

class QueuePair;

class Rendezvous final : CompletionSink {
 public:
  struct Headers {
    ibv_tmh tagging;
    ibv_rvh source;
  };

  static constexpr uint32_t depth = 32;

  explicit Rendezvous(base::Scheduler& scheduler);

  CompletionQueue& cq() { return cq_; }
  // Returns false, having done nothing, if the program has to fetch the data itself.
  bool start(QueuePair& qp, const RecvWqe& buffer, ConstBytes request);
  // The QP has been reset.
  void clear();

 private:
  struct Transfer {
    Headers headers;
    uint64_t wr_id;
    std::vector<ibv_sge> sges;
  };

  void raise(ibv_event_type /*event*/) override {}
  void notify() override { task_.schedule(); }
  void run();
  void post(const Request& request, std::span<const ibv_sge> sges);
  void finish_oldest(const ibv_wc& read);

  CompletionQueue cq_;
  base::Task task_;
  QueuePair* qp_ = nullptr;
  std::deque<Transfer> transfers_;
  size_t reading_ = 0;  // So many of the oldest transfers have their READ posted.
  uint32_t posted_ = 0;
};

}  // namespace urnic::core
