// Tagged messages: matching, and the eager and rendezvous protocols.
#pragma once

#include "urnic/zerocopy/node.hpp"
#include "zerocopy/protocols/exposure_table.hpp"

namespace urnic::zerocopy::detail {

class Tagged {
 public:
  Tagged(Core& core, ExposureTable& exposures);

  // Sends eagerly if that is possible now, so that the caller can create the operation afterwards.
  bool try_send(Rank to, Tag tag, ConstBytes source);
  void send(const Ptr<Sent>& operation, Rank to, Tag tag, const Buffer& source);
  // Without a destination it is a probe, which leaves the message to be received.
  void receive(Ptr<Received> operation, Match match, std::optional<Buffer>&& destination);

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
    std::optional<Grant> grant{};
    Mode mode = Mode::automatic;
  };

  struct Unexpected {
    Envelope envelope;
    std::vector<std::byte> bytes;
    Charge charge;
  };

  struct Request {
    Ptr<Received> operation;
    Match match;
    std::optional<Buffer> destination;
  };

  void send_rendezvous(const Ptr<Sent>& operation, Rank to, Tag tag, Buffer source);
  void enqueue(Request&& request);
  void match_arrival(const Envelope& envelope, Message& message);
  void deliver(const Request& request, const Envelope& envelope, ConstBytes bytes);
  void end_loan(const Envelope& envelope, Status status);

  void on_eager(Message& message, Tag tag);
  void on_rendezvous(Message& message, const Rendezvous& header);
  void on_cancel(Message& message, uint64_t id);
  void on_failure(Rank peer);

  Core& core_;
  ExposureTable& exposures_;
  std::list<Unexpected> unexpected_;
  std::list<Request> receives_;
  std::list<Request> probes_;
};

}  // namespace urnic::zerocopy::detail
