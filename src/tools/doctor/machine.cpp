#include "tools/doctor/machine.hpp"

#include <linux/udp.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "adapter/transport/roce/udp/socket_group.hpp"
#include "adapter/transport/roce/udp/udp.hpp"
#include "base/error.hpp"
#include "fabric/client.hpp"
#include "tools/cluster/namespaces.hpp"
#include "tools/doctor/child.hpp"

namespace urnic::doctor {
namespace {

// Twice the largest window.
constexpr size_t enough_buffer_bytes = 2 << 20;

}  // namespace

// The child reads its parent, because Yama restricts that as it does access between peers.
CheckResult check_cross_memory_attach() {
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  const ChildResult outcome = run_in_child([] {
    static uint64_t word = 0;
    const iovec place{&word, sizeof word};
    base::checked(process_vm_readv(getppid(), &place, 1, &place, 1, 0), "read another process");
    base::checked(process_vm_writev(getppid(), &place, 1, &place, 1, 0),
                  "write to another process");
    return 0;
  });
  prctl(PR_SET_PTRACER, 0);
  if (outcome.succeeded) return {Severity::ok, "local transfers take one copy"};
  return {Severity::note, outcome.output + "; local transfers take two copies",
          "set kernel.yama.ptrace_scope to 0 or 1, and let any seccomp profile allow "
          "process_vm_readv and process_vm_writev"};
}

CheckResult check_udp_batches() {
  constexpr int segment_bytes = 1000;
  const base::Descriptor socket = udp::open_receiving_socket(Family::ipv4);
  const Address loopback = Address::loopback(Family::ipv4);
  udp::bind_to(socket, loopback, 0);
  const SocketAddress self = loopback.with_port(udp::local_port(socket));
  std::array<std::byte, 4 * segment_bytes> batch{};
  pollfd readable{socket.get(), POLLIN, 0};
  const bool segments =
      base::set_option(socket, IPPROTO_UDP, UDP_SEGMENT, segment_bytes) &&
      base::get_option(socket.get(), IPPROTO_UDP, UDP_SEGMENT, 0) == segment_bytes &&
      sendto(socket.get(), batch.data(), batch.size(), 0, &self.any, self.size()) > 0;
  if (segments && poll(&readable, 1, 2000) != 1) {
    return {Severity::problem, "a packet to 127.0.0.1 never arrived",
            "let the firewall pass UDP on lo"};
  }
  if (segments && recv(socket.get(), batch.data(), batch.size(), 0) == std::ssize(batch)) {
    return {Severity::ok, "one system call sends or takes many packets"};
  }
  return {Severity::note,
          base::format("the kernel lacks {}; the wire is several times slower",
                       segments ? "UDP_GRO" : "UDP_SEGMENT"),
          "use Linux 5.0 or later, and no sandbox that has a network stack of its own"};
}

CheckResult check_steering() {
  if (udp::kernel_steers_packets())
    return {Severity::ok, "the kernel hands each packet to its process"};
  return {Severity::note,
          "the kernel lacks SO_ATTACH_REUSEPORT_CBPF, so the daemon forwards each RoCE packet",
          "use no sandbox that has a network stack of its own, or --transport iwarp"};
}

CheckResult check_namespaces() {
  const ChildResult outcome = run_in_child([] {
    cluster::enter_user_namespace(CLONE_NEWNET);
    cluster::make_mounts_private();
    return 0;
  });
  if (outcome.succeeded) return {Severity::ok, "they are allowed, for --hosts and --mount-sysfs"};
  return {Severity::note, outcome.output};
}

CheckResult check_socket_buffers() {
  const size_t bytes = udp::receive_buffer_bytes(udp::open_receiving_socket(Family::ipv4));
  const std::string text = base::format("a socket holds {} KiB", bytes / 1024);
  if (bytes >= enough_buffer_bytes) return {Severity::ok, text};
  return {Severity::note, text + "; on the wire, less can be in flight",
          "as root, run sysctl -w net.core.rmem_max=4194304 net.core.wmem_max=4194304"};
}

CheckResult check_port(const base::Settings& settings, const std::string& urnic) {
  if (!settings.interface.empty()) {
    fabric::connect_to_daemon(settings, urnic, {fabric::Command::hold});
    return {Severity::ok, base::format("this fabric has UDP port {} on {}", settings.udp_port,
                                       settings.interface_list())};
  }
  try {
    udp::bind_to(udp::open_receiving_socket(Family::ipv4), Address::wildcard(Family::ipv4),
                 settings.udp_port);
    return {Severity::ok,
            base::format("UDP port {} is free, for runs with --interface", settings.udp_port)};
  } catch (const base::Error&) {
    return {Severity::note,
            base::format("UDP port {} is taken, which matters only with --interface",
                         settings.udp_port),
            "give every host the same other --udp-port"};
  }
}

}  // namespace urnic::doctor
