#include "base/local_socket.hpp"

#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cassert>

#include "base/error.hpp"

namespace urnic::base {
namespace {

constexpr size_t max_descriptors = 8;

struct alignas(cmsghdr) DescriptorSpace {
  std::array<std::byte, CMSG_SPACE(max_descriptors * sizeof(int))> bytes{};
};

struct AbstractName {
  explicit AbstractName(std::string_view name)
      : size(static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size())) {
    require_at_most("the length of a socket's name", name.size(), sizeof address.sun_path - 1);
    name.copy(&address.sun_path[1], name.size());
  }

  sockaddr_un address{AF_UNIX, {}};
  socklen_t size;
};

Descriptor open_socket(int flags) {
  return Descriptor(
      checked(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | flags, 0), "open a local socket"));
}

ucred credentials_of(const Descriptor& socket) {
  const ucred unknown{0, static_cast<uid_t>(-1), static_cast<gid_t>(-1)};
  return get_option(socket.get(), SOL_SOCKET, SO_PEERCRED, unknown);
}

template <typename... Args>
long retry_on_eintr(long number, Args... arguments) {
  for (;;) {
    const long result = syscall(number, arguments...);
    if (result >= 0 || errno != EINTR) return result;
  }
}

int flags_for(Wait wait) { return wait == Wait::yes ? 0 : MSG_DONTWAIT; }

}  // namespace

Descriptor listen_locally(std::string_view name) {
  const AbstractName where(name);
  Descriptor listener = open_socket(SOCK_NONBLOCK);
  if (bind(listener.get(), reinterpret_cast<const sockaddr*>(&where.address), where.size) < 0) {
    if (errno == EADDRINUSE) return {};
    throw_errno("name a local socket");
  }
  checked(listen(listener.get(), SOMAXCONN), "listen on a local socket");
  return listener;
}

Descriptor connect_locally(std::string_view name) {
  const AbstractName where(name);
  Descriptor socket = open_socket(0);
  const timeval limit{socket_timeout.count(), 0};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) set_option(socket, SOL_SOCKET, option, limit);
  if (retry_on_eintr(SYS_connect, socket.get(), &where.address, where.size) < 0) {
    if (errno == ECONNREFUSED) return {};
    throw_errno("connect a local socket");
  }
  const uid_t owner = credentials_of(socket).uid;
  if (owner != geteuid()) {
    refuse(EACCES, "user {} holds the socket @{}; choose another --fabric", owner, name);
  }
  return socket;
}

Descriptor accept_locally(const Descriptor& listener) {
  for (;;) {
    Descriptor socket(
        static_cast<int>(syscall(SYS_accept4, listener.get(), nullptr, nullptr, SOCK_CLOEXEC)));
    if (!socket || credentials_of(socket).uid == geteuid()) return socket;
  }
}

pid_t peer_pid(const Descriptor& socket) { return credentials_of(socket).pid; }

bool send_message(const Descriptor& socket, ConstBytes message, Wait wait,
                  std::span<const int> descriptors) {
  assert(descriptors.size() <= max_descriptors);
  iovec body{const_cast<std::byte*>(message.data()), message.size()};
  msghdr header{};
  header.msg_iov = &body;
  header.msg_iovlen = 1;
  DescriptorSpace space;
  if (!descriptors.empty()) {
    header.msg_control = &space;
    header.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
    auto* rights = reinterpret_cast<cmsghdr*>(&space);
    rights->cmsg_len = CMSG_LEN(descriptors.size_bytes());
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), descriptors.data(), descriptors.size_bytes());
  }
  return retry_on_eintr(SYS_sendmsg, socket.get(), &header, MSG_NOSIGNAL | flags_for(wait)) > 0;
}

std::optional<Received> receive_message(const Descriptor& socket, Bytes into, Wait wait) {
  iovec body{into.data(), into.size()};
  DescriptorSpace space;
  msghdr header{nullptr, 0, &body, 1, &space, sizeof space, 0};
  const long size =
      retry_on_eintr(SYS_recvmsg, socket.get(), &header, MSG_CMSG_CLOEXEC | flags_for(wait));
  if (size < 0) return errno == EAGAIN ? std::nullopt : std::optional(Received{});

  Received received{static_cast<size_t>(size), {}};
  const cmsghdr* rights = CMSG_FIRSTHDR(&header);
  if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) return received;
  for (size_t at = 0; CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int)) {
    int number = -1;
    std::memcpy(&number, CMSG_DATA(rights) + at, sizeof number);
    received.descriptors.emplace_back(number);
  }
  return received;
}

}  // namespace urnic::base
