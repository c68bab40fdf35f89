// Runs all-reduce, all-gather and all-to-all, one after another, as messages of their own.
#pragma once

#include "zerocopy/protocols/reducers.hpp"
#include "zerocopy/protocols/schedules.hpp"
#include "zerocopy/protocols/tagged.hpp"

namespace urnic::zerocopy::detail {

// A rank whose collective fails tells every rank in its schedule, so the failure reaches them all.
class Collectives {
 public:
  Collectives(Core& core, ExposureTable& exposures);

  // Each throws Error if the sizes do not fit together.
  void all_reduce(const OperationPtr& operation, const Buffer& values, NumberType type,
                  Reduction reduction);
  void all_gather(const OperationPtr& operation, ConstBytes own, const Buffer& all);
  void all_to_all(const OperationPtr& operation, const Buffer& source, const Buffer& destination);
  bool is_idle() const { return queue_.empty(); }

 private:
  struct Failure {
    uint64_t number;
    StatusField status;
    Rank rank;
  };

  struct Collective {
    OperationPtr operation;
    Tag signature;  // It differs between ranks that disagree on the arguments.
    Schedule steps;
    Buffer source;
    Buffer destination;
    ConstBytes own{};  // It is copied to this rank's block of the destination.
    Reducer reducer = nullptr;
  };

  void enqueue(Collective collective);
  void advance();
  void start_step(Collective& collective, const Step& step);
  void pin_if_needed(Buffer& buffer, const Step::Part& part);
  Buffer operand_buffer(const Step::Part& part);
  void on_received(const Received& result);
  void on_part_ended(const Result& result);
  void combine(const Collective& collective, const Step& step);
  void fail(uint64_t number, Status status, Rank rank);
  void finish_first();
  void on_failed(Message& message, const Failure& failure);

  Core& core_;
  Tagged messages_;
  std::deque<Collective> queue_;
  std::map<uint64_t, Failure> failures_;  // Of this collective and later ones, by number.

  // These concern the first in the queue.
  uint64_t number_ = 0;
  size_t next_step_ = 0;
  std::vector<OperationPtr> parts_;
  size_t parts_left_ = 0;

  std::vector<std::byte> operand_;
  Pin operand_pin_;
};

}  // namespace urnic::zerocopy::detail
