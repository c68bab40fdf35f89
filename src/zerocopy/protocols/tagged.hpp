// Tagged messages: matching, and the eager and rendezvous protocols.
#pragma once

#include "urnic/zerocopy/node.hpp"
#include "zerocopy/protocols/lender.hpp"

namespace urnic::zerocopy::detail {

class Tagged {
 public:
  Tagged(Core& core, Lender& lender);

  // Sends eagerly if nothing stands in the way. The operation can be made afterwards.
  bool try_send(Rank to, Tag tag, ConstBytes source);
  void send(const Ptr<Sent>& operation, Rank to, Tag tag, const Buffer& source);
  void receive(Ptr<Received> operation, Match match, Buffer destination);
  void probe(Ptr<Received> operation, Match match);

 private:
  struct Rendezvous {
    Tag tag;
    Grant grant;
    ModeField mode;
    uint32_t unused = 0;
  };

  struct Envelope {
    bool suits(const Match& match) const {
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
    Hold hold;
  };

  struct Wish {
    Ptr<Received> operation;
    Match match;
    std::optional<Buffer> destination{};  // A probe has none.
  };

  void announce(const Ptr<Sent>& operation, Rank to, Tag tag, Buffer source);
  void wait(std::list<Wish>& wishes, Wish wish);
  void arrive(const Envelope& envelope, Message& message);
  void take(const Wish& wish, const Envelope& envelope, ConstBytes bytes);
  void end_loan(const Envelope& envelope, Status status);
  static void describe(Received& result, const Envelope& envelope);

  void on_eager(Message& message, Tag tag);
  void on_rendezvous(Message& message, const Rendezvous& head);
  void on_recall(Message& message, uint64_t id);
  void on_failure(Rank peer);

  Core& core_;
  Lender& lender_;
  std::list<Unexpected> unexpected_;
  std::list<Wish> receives_;
  std::list<Wish> probes_;
};

}  // namespace urnic::zerocopy::detail
