// A NETLINK_RDMA socket is replaced by a NETLINK_USERSOCK one, which any process may send to. A
// request for the kernel is then answered by sending to that same socket.
#include <linux/netlink.h>
#include <sys/socket.h>

#include "adapter/abi/sysfs/interpose.hpp"

namespace {

// The socket's SO_RCVLOWAT, which netlink ignores, marks it as a replacement.
constexpr int mark = 0x7572;

bool is_for_the_rdma_core(int socket, const void* address, size_t size) {
  if (address == nullptr || size < sizeof(sockaddr_nl)) return false;
  const auto& to = *static_cast<const sockaddr_nl*>(address);
  if (to.nl_family != AF_NETLINK || to.nl_pid != 0) return false;
  int value = 0;
  socklen_t value_size = sizeof value;
  return getsockopt(socket, SOL_SOCKET, SO_RCVLOWAT, &value, &value_size) == 0 && value == mark;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
URNIC_VISIBLE int socket(int domain, int type, int protocol) noexcept {
  URNIC_NEXT(socket);
  if (domain != AF_NETLINK || protocol != NETLINK_RDMA) return next(domain, type, protocol);
  const int replacement = next(domain, type, NETLINK_USERSOCK);
  if (replacement >= 0) setsockopt(replacement, SOL_SOCKET, SO_RCVLOWAT, &mark, sizeof mark);
  return replacement;
}

URNIC_VISIBLE ssize_t sendto(int socket, const void* bytes, size_t size, int flags,
                             const sockaddr* to, socklen_t to_size) {
  URNIC_NEXT(sendto);
  if (!is_for_the_rdma_core(socket, to, to_size))
    return next(socket, bytes, size, flags, to, to_size);
  urnic_answer_netlink(socket, bytes, size);
  return static_cast<ssize_t>(size);
}

URNIC_VISIBLE ssize_t sendmsg(int socket, const msghdr* message, int flags) {
  URNIC_NEXT(sendmsg);
  if (message == nullptr || message->msg_iovlen != 1 ||
      !is_for_the_rdma_core(socket, message->msg_name, message->msg_namelen))
    return next(socket, message, flags);
  urnic_answer_netlink(socket, message->msg_iov->iov_base, message->msg_iov->iov_len);
  return static_cast<ssize_t>(message->msg_iov->iov_len);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
