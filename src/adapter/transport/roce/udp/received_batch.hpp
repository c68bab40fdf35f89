// One read of a socket: the packets that GRO has joined, and how far they have been taken.
#pragma once

#include <algorithm>
#include <memory>

#include "adapter/transport/roce/udp/deferred_release.hpp"
#include "adapter/transport/roce/udp/udp.hpp"
#include "base/path.hpp"
#include "protocol/icrc.hpp"

namespace urnic::udp {

class ReceivedBatch {
 public:
  // Returns false if the socket has nothing. `local` and `port` are what senders address.
  bool read(const base::Descriptor& socket, const Address& local, uint16_t port,
            DeferredRelease& release);

  bool empty() const { return !has_packet_; }
  // Whether it is evidently part of a stream.
  bool is_long() const { return rest_.size() > 8 * segment_bytes_; }
  // The next packet. An ACK that rides behind requests comes first.
  ConstBytes front() const {
    return ack_.empty() ? rest_.first(std::min(rest_.size(), segment_bytes_)) : ack_;
  }
  const Origin& origin() const { return origin_; }
  // Checks the ICRC of front(), and finds its IP ID.
  [[gnu::always_inline]] bool check_icrc() {
    const std::optional<uint16_t> ip_id = icrc_.check(origin_.ip_id, front());
    origin_.ip_id = ip_id.value_or(origin_.ip_id);
    return ip_id.has_value();
  }
  void pop() {
    origin_.ip_id = ack_.empty() ? origin_.ip_id + 1 : 0;
    if (ack_.empty()) rest_ = rest_.subspan(front().size());
    ack_ = {};
    has_packet_ = !rest_.empty();
  }

 private:
  using Buffer = std::array<std::byte, 65536>;

  // It is not touched, so it costs only as much memory as is used.
  std::unique_ptr<Buffer> buffer_ = std::make_unique_for_overwrite<Buffer>();
  ConstBytes ack_;
  ConstBytes rest_;
  size_t segment_bytes_ = 0;
  bool has_packet_ = false;  // An empty datagram counts as one.
  Origin origin_;
  protocol::FlowIcrc icrc_;
};

}  // namespace urnic::udp
