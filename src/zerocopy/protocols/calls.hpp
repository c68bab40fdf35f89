// Calls to one rank: lending their buffers at one end, and fetching them at the other.
#pragma once

#include "zerocopy/protocols/inbox.hpp"

namespace urnic::zerocopy::detail {

class Calls {
 public:
  Calls(Core& core, Lender& lender, Inbox& inbox);

  // There is an operation for each buffer, and a last one for the whole.
  void call(const std::vector<OperationPtr>& operations, Rank to, uint32_t handler,
            ConstBytes arguments, std::vector<Buffer> buffers);

 private:
  // A rank, and a call's number at its sender.
  using Key = std::pair<Rank, uint64_t>;

  // After this the receiver touches none of the call's buffers.
  struct CallResult {
    uint64_t number;
    StatusField status;
    uint32_t unused = 0;
  };

  struct Outgoing {
    OperationPtr landed;
    size_t bytes;
    std::vector<uint64_t> loans{};
    Status recalled = Status::cancelled;
  };

  struct Incoming {
    uint64_t arrival;
    Parcel parcel;
    Hold hold;
    size_t fetching = 0;
    Status status = Status::ok;
  };

  void announce(const std::vector<OperationPtr>& operations, Rank to, Parcel& parcel,
                std::vector<Buffer>& buffers);
  void end_outgoing(Key key, Status status);
  void fetch(Key key, const std::vector<Buffer>& buffers);
  void end_incoming(Key key, Status status);

  void on_call(Message& message, uint64_t number);
  void on_result(Message& message, const CallResult& result);
  void on_recall(Message& message, uint64_t number);
  void on_failure(Rank peer);

  Core& core_;
  Lender& lender_;
  Inbox& inbox_;
  std::map<Key, Outgoing> outgoing_;
  std::map<Key, Incoming> incoming_;
  uint64_t last_number_ = 0;
};

}  // namespace urnic::zerocopy::detail
