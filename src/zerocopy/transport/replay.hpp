// Keeps the messages between two ranks whole and in order when the rail that carries them fails.
#pragma once

#include <deque>

#include "zerocopy/transport/link.hpp"

namespace urnic::zerocopy::detail {

// The sender keeps each message until the receiver has acknowledged it. After a failure it sends
// them all again on another link, behind the number of the first, and the receiver drops those that
// it has had. So each link's numbers start no later than the receiver's count, and have no gap.
class Replay {
 public:
  void keep(Type type, ConstBytes header, ConstBytes body);
  void on_ack(uint64_t count);
  void resend(Link& link) const;

  void on_replay_from(Link& link, uint64_t number) const;
  // Returns whether the link's next message is new. An acknowledgement goes out on `replies`.
  bool is_new(Link& link, size_t bytes, Link* replies);

 private:
  struct Kept {
    Type type;
    std::vector<std::byte> bytes;
  };

  std::deque<Kept> kept_;
  uint64_t first_kept_ = 0;
  uint64_t received_ = 0;
  size_t unacknowledged_bytes_ = 0;
};

}  // namespace urnic::zerocopy::detail
