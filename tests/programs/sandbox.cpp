// Runs a command with cross-memory attach forbidden.
//
// With `--refuse-options` or `--ignore-options` first, it also lacks the socket options that gVisor
// lacks. gVisor accepts some of them, and then ignores them.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <netinet/udp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "support/peer.hpp"

namespace {

sock_filter load(size_t offset) {
  return {BPF_LD | BPF_W | BPF_ABS, 0, 0, static_cast<uint32_t>(offset)};
}
sock_filter skip_unless(uint32_t value, uint8_t steps) {
  return {BPF_JMP | BPF_JEQ | BPF_K, 0, steps, value};
}

void answer_option(uint32_t call, uint32_t level, uint32_t name, uint32_t error) {
  std::array steps{load(offsetof(seccomp_data, nr)),
                   skip_unless(call, 5),
                   load(offsetof(seccomp_data, args[1])),
                   skip_unless(level, 3),
                   load(offsetof(seccomp_data, args[2])),
                   skip_unless(name, 1),
                   sock_filter{BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ERRNO | error},
                   sock_filter{BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW}};
  const sock_fprog program{steps.size(), steps.data()};
  urnic::test::check(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), "seccomp");
}

}  // namespace

int main(int /*count*/, char** arguments) {
  urnic::test::forbid_cross_memory_attach();
  if (const std::string_view first = *++arguments; first.starts_with("--")) {
    for (const auto& [level, name] : {std::pair<int, int>(SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF),
                                      {SOL_SOCKET, SO_PEEK_OFF},
                                      {SOL_UDP, UDP_SEGMENT},
                                      {SOL_UDP, UDP_GRO}}) {
      answer_option(SYS_setsockopt, level, name, first == "--ignore-options" ? 0 : ENOPROTOOPT);
      answer_option(SYS_getsockopt, level, name, ENOPROTOOPT);
    }
    ++arguments;
  }
  return execv(arguments[0], arguments);
}
