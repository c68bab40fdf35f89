#include "support/peer.hpp"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdio>
#include <utility>

namespace urnic::test {

void forbid_cross_memory_attach() {
  std::array<sock_filter, 5> steps{{
      {BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(seccomp_data, nr)},
      {BPF_JMP | BPF_JEQ | BPF_K, 2, 0, SYS_process_vm_readv},
      {BPF_JMP | BPF_JEQ | BPF_K, 1, 0, SYS_process_vm_writev},
      {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW},
      {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ERRNO | EPERM},
  }};
  const sock_fprog program{steps.size(), steps.data()};
  check(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl");
  check(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), "seccomp");
}

Peer::Peer(bool in_own_process) {
  if (!in_own_process) return;
  std::array<int, 2> ends{};
  check(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  std::fflush(nullptr);
  pid_ = fork();
  close(ends[pid_ == 0 ? 0 : 1]);
  stream_ = std::make_unique<Stream>(ends[pid_ == 0 ? 1 : 0]);
  if (pid_ == 0) serve();
}

Peer::~Peer() {
  if (pid_ <= 0) return;
  kill(pid_, SIGKILL);
  reap();
}

void Peer::open(const Setup& setup) {
  perform([setup](std::unique_ptr<Node>& node) { node = std::make_unique<Node>(setup); });
}

int Peer::reap() {
  int status = 0;
  waitpid(std::exchange(pid_, 0), &status, 0);
  return status;
}

void Peer::serve() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    for (;;) {
      const auto job = stream_->get<Job>();
      Outcome outcome{};
      try {
        job.invoke(job.step, node_, outcome.result);
      } catch (const std::exception& error) {
        outcome.threw = true;
        std::snprintf(reinterpret_cast<char*>(outcome.result.data()), outcome.result.size(), "%s",
                      error.what());
      }
      stream_->put(outcome);
    }
  } catch (const std::exception&) {
    _exit(0);
  }
}

Peer::Outcome Peer::await() {
  const auto outcome = stream_->get<Outcome>();
  if (outcome.threw) throw std::runtime_error(reinterpret_cast<const char*>(outcome.result.data()));
  return outcome;
}

}  // namespace urnic::test
