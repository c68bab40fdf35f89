// Tagged messages: matching, and the eager and rendezvous protocols.
#pragma once

#include "urnic/zerocopy/node.hpp"
#include "zerocopy/base/recycling.hpp"
#include "zerocopy/protocols/exposure_table.hpp"

namespace urnic::zerocopy::detail {

class Tagged {
 public:
  // The program's messages and those of collectives never match each other.
  struct Types {
    Type eager;
    Type rendezvous;
    Type cancel;
  };

  Tagged(Core& core, ExposureTable& exposures, Types types);

  // Sends or bundles an eager message if that is possible now. The caller then creates the
  // operation, which keeps that out of the message's latency.
  bool try_send(Rank to, Tag tag, ConstBytes source);
  void send(const Ptr<Sent>& operation, Rank to, Tag tag, const Buffer& source);
  // The result of these operations is a Received. A probe leaves the message to be received.
  void receive(OperationPtr&& operation, const Match& match, Buffer&& destination);
  void probe(OperationPtr operation, const Match& match);

  // Drops the unreceived messages of this peer.
  void drop_from(Rank peer);
  // Drops the unreceived messages with a lower tag, and any that arrive later.
  void drop_below(Tag tag);

 private:
  struct Rendezvous {
    Tag tag;
    Grant grant;
    ModeField mode;
    uint32_t unused = 0;
  };

  struct Envelope {
    bool matches(const Match& match) const {
      return (match.from == any_rank || match.from == from) &&
             ((match.tag ^ tag) & match.mask) == 0;
    }

    Rank from;
    Tag tag;
    size_t size;
    std::shared_ptr<const Rendezvous> rendezvous{};
  };

  struct Unexpected {
    Unexpected(const Envelope& arrived, ConstBytes data, Charge taken);
    ConstBytes bytes() const {
      return long_bytes.empty() ? ConstBytes(short_bytes).first(short_size) : long_bytes;
    }

    Envelope envelope;
    Charge charge;
    std::vector<std::byte> long_bytes;
    size_t short_size = 0;
    std::array<std::byte, 48> short_bytes;
  };

  struct Request;
  using Requests = RecyclingList<Request>;

  struct Request {
    Request(OperationPtr&& started, const Match& wanted, Buffer&& buffer)
        : operation(std::move(started)), match(wanted), destination(std::move(buffer)) {}

    OperationPtr operation;
    Match match;
    Buffer destination;
    Requests* list = nullptr;
  };

  void send_rendezvous(const Ptr<Sent>& operation, Rank to, Tag tag, Buffer source);
  RecyclingList<Unexpected>::iterator find_unexpected(const Match& match);
  void wait_in(Requests& requests, Requests::iterator entry);
  void end_request(Requests::iterator entry, Status status);
  void match_arrival(const Envelope& envelope, Message& message);
  static void describe_in(Operation& operation, const Envelope& envelope);
  void deliver(OperationPtr&& operation, const Buffer& destination, const Envelope& envelope,
               ConstBytes bytes);
  void fetch(const OperationPtr& operation, const Buffer& destination, const Envelope& envelope);
  void end_loan(const Envelope& envelope, Status status);
  void drop_if(const std::function<bool(const Envelope&)>& is_unwanted);

  void on_eager(Message& message, Tag tag);
  void on_rendezvous(Message& message, const Rendezvous& header);
  void on_cancel(Message& message, uint64_t id);
  void on_failure(Rank peer);

  Core& core_;
  ExposureTable& exposures_;
  Types types_;
  Tag least_tag_ = 0;
  RecyclingList<Unexpected> unexpected_;
  Requests receives_;
  Requests probes_;
};

}  // namespace urnic::zerocopy::detail
