#include "adapter/transport/next_hop.hpp"

#include <linux/errqueue.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "adapter/transport/roce/udp/udp.hpp"

namespace urnic::transport {

NextHopProbe::NextHopProbe(base::Scheduler& scheduler, const core::Host& host,
                           const Address& destination, Duration timeout,
                           std::function<void(int)> on_result)
    : scheduler_(scheduler),
      host_(host),
      on_result_(std::move(on_result)),
      socket_(udp::open_sending_socket(host, destination.family())),
      deadline_(scheduler.now() + timeout),
      timer_(scheduler, [this] { look(); }) {
  constexpr uint16_t discard_port = 9;
  const bool is_ipv4 = destination.family() == Family::ipv4;
  set_option(socket_, is_ipv4 ? SOL_IP : SOL_IPV6, is_ipv4 ? IP_RECVERR : IPV6_RECVERR, 1);
  const SocketAddress to = destination.with_port(discard_port);
  // Any other error is a firewall's, which may refuse only that port.
  if (syscall(SYS_sendto, socket_.get(), "", 0, 0, &to, to.size()) < 0 &&
      (errno == ENETUNREACH || errno == EHOSTUNREACH))
    route_error_ = errno;
  timer_.start(0ns);
}

// This host reports a neighbour that does not answer. An error from elsewhere shows that one did.
bool NextHopProbe::has_failed_here() const {
  alignas(cmsghdr)
      std::array<std::byte, CMSG_SPACE(sizeof(sock_extended_err) + sizeof(SocketAddress))>
          control{};
  msghdr message{nullptr, 0, nullptr, 0, control.data(), control.size(), 0};
  if (syscall(SYS_recvmsg, socket_.get(), &message, MSG_ERRQUEUE) < 0 ||
      message.msg_controllen == 0)
    return false;
  SocketAddress offender{};
  std::memcpy(&offender, &control[CMSG_LEN(sizeof(sock_extended_err))], sizeof offender);
  const std::optional<Address> address = Address::from_socket(offender.any);
  return address && host_.means_this_adapter(*address);
}

void NextHopProbe::look() {
  int queued_bytes = 0;
  ioctl(socket_.get(), SIOCOUTQ, &queued_bytes);
  const bool has_failed = has_failed_here() || (queued_bytes != 0 && scheduler_.now() >= deadline_);
  // The kernel drops the datagram just before its error arrives, so success takes two looks.
  if (route_error_ != 0 || has_failed ||
      (queued_bytes == 0 && std::exchange(has_left_queue_, true))) {
    socket_.close();
    return on_result_(has_failed ? ETIMEDOUT : route_error_);
  }
  timer_.start(interval_);
  interval_ = std::min<Duration>(2 * interval_, 10ms);
}

}  // namespace urnic::transport
