#include "tools/cli/supervise.hpp"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <map>

#include "base/error.hpp"
#include "base/text.hpp"
#include "tools/cli/statuses.hpp"

namespace urnic::cli {
namespace {

int die_by_signal(int signal) {
  // The child has already dumped core, and a second dump could overwrite it.
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  std::signal(signal, SIG_DFL);
  raise(signal);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  return 128 + signal;
}

// An exception must not unwind the parent's objects in the child.
int status_of(const std::function<int(int)>& start, int index) noexcept {
  try {
    return start(index);
  } catch (const std::exception& error) {
    base::warn(error.what());
    return status_of_own_failure;
  }
}

}  // namespace

int supervise(const std::function<int()>& start, const Watch& watch) {
  return supervise_all(
      1, [&](int) { return start(); }, [](int, int) {}, watch);
}

int supervise_all(int count, const std::function<int(int)>& start,
                  const std::function<void(int, int)>& ended, const Watch& watch) {
  sigset_t awaited;
  sigset_t before;
  sigemptyset(&awaited);
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM}) {
    sigaddset(&awaited, signal);
  }
  sigprocmask(SIG_BLOCK, &awaited, &before);
  // If SIGCHLD were ignored, the child's status would be thrown away.
  const auto inherited_action = std::signal(SIGCHLD, SIG_DFL);

  std::map<pid_t, int> children;
  for (int index = 0; index < count; ++index) {
    const pid_t child = base::checked(fork(), "start the program");
    if (child == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      std::signal(SIGCHLD, inherited_action);
      sigprocmask(SIG_SETMASK, &before, nullptr);
      _exit(status_of(start, index));
    }
    children.emplace(child, index);
  }

  int status = 0;
  while (!children.empty()) {
    int own_status = 0;
    if (const pid_t gone = waitpid(-1, &own_status, WNOHANG); gone > 0) {
      // This process may have inherited other children across exec.
      if (const auto child = children.extract(gone)) {
        ended(child.mapped(), own_status);
        if (status == 0) status = own_status;
      }
      continue;
    }
    siginfo_t info{};
    const timespec interval = to_timespec(watch.interval);
    const int signal = sigtimedwait(&awaited, &info, watch.work ? &interval : nullptr);
    if (signal < 0 && errno == EAGAIN) watch.work();
    // The terminal has sent its own signals to the children as well.
    if (signal <= 0 || signal == SIGCHLD || info.si_code == SI_KERNEL) continue;
    for (const auto& [child, index] : children) kill(child, signal);
  }
  // The next children must not inherit ours.
  std::signal(SIGCHLD, inherited_action);
  if (status == 0) sigprocmask(SIG_SETMASK, &before, nullptr);
  return WIFSIGNALED(status) ? die_by_signal(WTERMSIG(status)) : WEXITSTATUS(status);
}

}  // namespace urnic::cli
