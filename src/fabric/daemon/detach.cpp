#include "fabric/daemon/detach.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "base/error.hpp"
#include "fabric/daemon/server.hpp"

namespace urnic::daemon {
namespace {

void close_inherited_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  constexpr int first_foreign = fabric::inherited_listener + 1;
  if (syscall(SYS_close_range, first_foreign, ~0U, 0) < 0) {
    for (rlim_t number = first_foreign; number < limit.rlim_cur; ++number) {
      close(static_cast<int>(number));
    }
  }

  const int null_device = open("/dev/null", O_RDWR);
  for (int standard = 0; standard < fabric::inherited_listener; ++standard)
    dup2(null_device, standard);
  if (null_device > fabric::inherited_listener) close(null_device);
}

// The launcher's soft limits are its own. The daemon needs five descriptors for each process.
void raise_limits() {
  for (const auto resource : {RLIMIT_NOFILE, RLIMIT_AS, RLIMIT_DATA, RLIMIT_FSIZE, RLIMIT_CPU}) {
    rlimit limit{};
    getrlimit(resource, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(resource, &limit);
  }
  std::signal(SIGXFSZ, SIG_IGN);
}

// The launcher may be one rank of a job, bound to a core that it keeps busy.
void run_on_any_core() {
  cpu_set_t all;
  std::memset(&all, 0xff, sizeof all);
  sched_setaffinity(0, sizeof all, &all);
}

base::Descriptor watch_exit_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&signals, signal);
  sigprocmask(SIG_SETMASK, &signals, nullptr);
  return base::Descriptor(base::checked(signalfd(-1, &signals, SFD_CLOEXEC), "watch for signals"));
}

}  // namespace

void detach_and_serve() {
  if (base::get_option(fabric::inherited_listener, SOL_SOCKET, SO_TYPE, 0) != SOCK_SEQPACKET) {
    base::refuse(EINVAL, "the daemon is started by `urnic run`, not by hand");
  }

  close_inherited_descriptors();
  raise_limits();
  run_on_any_core();
  umask(077);
  base::checked(chdir("/"), "leave the working directory");
  Server(base::Settings::from_environment(), base::Descriptor(fabric::inherited_listener),
         watch_exit_signals())
      .run();
}

}  // namespace urnic::daemon
