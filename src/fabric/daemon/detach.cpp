#include "fabric/daemon/detach.hpp"

#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "base/error.hpp"
#include "fabric/daemon/server.hpp"
#include "fabric/launch.hpp"

namespace urnic::daemon {
namespace {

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

  fabric::detach_from_launcher();
  umask(077);
  base::checked(chdir("/"), "leave the working directory");
  Server(base::Settings::from_environment(), base::Descriptor(fabric::inherited_listener),
         watch_exit_signals())
      .run();
}

}  // namespace urnic::daemon
