#include "adapter/transport/roce/udp/received_batch.hpp"

#include <linux/udp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "protocol/opcode.hpp"

namespace urnic::udp {
namespace {

int value_of(const cmsghdr& message) {
  int value = 0;
  std::memcpy(&value, CMSG_DATA(&message), std::min(sizeof value, message.cmsg_len - CMSG_LEN(0)));
  return value;
}

}  // namespace

bool ReceivedBatch::read(const base::Descriptor& socket, const Address& local, uint16_t port,
                         DeferredRelease& release) {
  SocketAddress from{};
  iovec body{buffer_->data(), buffer_->size()};
  alignas(cmsghdr) std::array<std::byte, 2 * CMSG_SPACE(sizeof(int))> control;
  msghdr message{&from, sizeof from, &body, 1, control.data(), control.size(), 0};
  const long size = syscall(SYS_recvmsg, socket.get(), &message, release.peeks() ? MSG_PEEK : 0);
  release.after_read(socket, size < 0 ? std::nullopt : std::optional<size_t>(size));
  if (size < 0) return false;

  origin_ = {.source = Address::from_socket(from.any).value_or(Address{}),
             .destination = local,
             .source_port = from.port()};
  icrc_.set_flow({origin_.source, local, origin_.source_port, port});
  rest_ = ConstBytes(*buffer_).first(static_cast<size_t>(size));
  segment_bytes_ = rest_.size();
  for (cmsghdr* item = CMSG_FIRSTHDR(&message); item != nullptr;
       item = CMSG_NXTHDR(&message, item)) {
    if (item->cmsg_level != IPPROTO_UDP) {
      origin_.traffic_class = static_cast<uint8_t>(value_of(*item));
    } else if (value_of(*item) > 0) {
      segment_bytes_ = static_cast<size_t>(value_of(*item));
    }
  }
  has_packet_ = true;
  ack_ = {};
  if (ends_with_ack(rest_, segment_bytes_)) {
    ack_ = rest_.last(protocol::ack_bytes);
    rest_ = rest_.first(rest_.size() - ack_.size());
    origin_.ip_id = static_cast<uint16_t>(rest_.size() / segment_bytes_);
  }
  return true;
}

}  // namespace urnic::udp
