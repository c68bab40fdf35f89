// Starts the daemon from inside a program that must not notice.
#include <fcntl.h>
#include <sched.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "base/error.hpp"
#include "base/pretend_hosts.hpp"
#include "fabric/client.hpp"

namespace urnic::fabric {
namespace {

// Unlike fork(), this runs no atfork handlers, notifies no debugger and sends no SIGCHLD.
long raw_fork() { return syscall(SYS_clone, CLONE_UNTRACED, nullptr, nullptr, nullptr, nullptr); }

// Only system calls are safe here: other threads may have held any lock.
[[noreturn]] void become_daemon(int listener, char* const* arguments, char* const* variables) {
  syscall(SYS_setsid);
  if (raw_fork() == 0) {
    if (listener != inherited_listener) syscall(SYS_dup3, listener, inherited_listener, 0);
    syscall(SYS_fcntl, inherited_listener, F_SETFD, 0);
    syscall(SYS_execve, arguments[0], arguments, variables);
  }
  for (;;) syscall(SYS_exit_group, 0);
}

}  // namespace

void launch_daemon(const base::Settings& settings, const std::string& program,
                   const base::Descriptor& listener) {
  base::checked(access(program.c_str(), X_OK), "run the daemon " + program);
  std::string path = program;
  std::string command = "daemon";
  std::string interface = "URNIC_INTERFACE=" + settings.interface_list();
  std::string port = base::format("URNIC_UDP_PORT={}", settings.udp_port);
  std::string fabric = "URNIC_FABRIC=" + settings.fabric;
  const std::array<char*, 3> arguments{path.data(), command.data()};
  std::string pretend_host = base::format("{}=", base::host_file_variable);
  const std::array<char*, 5> variables{interface.data(), port.data(), fabric.data(),
                                       settings.is_on_pretend_host ? pretend_host.data() : nullptr};

  // The program's signal handlers must not run in the children.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const long child = raw_fork();
  if (child == 0) become_daemon(listener.get(), arguments.data(), variables.data());
  const int fork_error = errno;
  if (child > 0) syscall(SYS_wait4, child, nullptr, __WALL, nullptr);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  errno = fork_error;
  base::checked(child, "start the daemon");
}

}  // namespace urnic::fabric
