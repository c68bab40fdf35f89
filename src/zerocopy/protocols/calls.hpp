// Calls to one rank: the caller exposes its buffers, and the receiver fetches them.
#pragma once

#include "zerocopy/protocols/dispatcher.hpp"

namespace urnic::zerocopy::detail {

class Calls {
 public:
  Calls(Core& core, ExposureTable& exposures, Dispatcher& dispatcher);

  // `operations` has one for each buffer, and a last one for the whole call.
  void call(const std::vector<OperationPtr>& operations, Rank to, uint32_t handler,
            ConstBytes arguments, std::vector<Buffer> buffers);

 private:
  // A rank, and a call's number at its sender.
  using Key = std::pair<Rank, uint64_t>;

  // After sending this, the receiver accesses none of the call's buffers.
  struct CallResult {
    uint64_t number;
    StatusField status;
    uint32_t unused = 0;
  };

  struct Outgoing {
    OperationPtr landed;
    size_t bytes;
    std::vector<uint64_t> loans{};
    Status cancel_status = Status::cancelled;
  };

  struct Incoming {
    uint64_t arrival;
    ActiveMessage payload;
    Charge charge;
    size_t fetching = 0;
    Status status = Status::ok;
  };

  void send_call(const std::vector<OperationPtr>& operations, Rank to, ActiveMessage& payload,
                 std::vector<Buffer>& buffers);
  void end_outgoing(Key key, Status status);
  void fetch(Key key, const std::vector<Buffer>& buffers);
  void end_incoming(Key key, Status status);

  void on_call(Message& message, uint64_t number);
  void on_result(Message& message, const CallResult& result);
  void on_cancel(Message& message, uint64_t number);
  void on_failure(Rank peer);

  Core& core_;
  ExposureTable& exposures_;
  Dispatcher& dispatcher_;
  std::map<Key, Outgoing> outgoing_;
  std::map<Key, Incoming> incoming_;
  uint64_t last_number_ = 0;
};

}  // namespace urnic::zerocopy::detail
