#include "fabric/launch.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/error.hpp"
#include "base/pretend_hosts.hpp"

namespace urnic::fabric {
namespace {

// Unlike fork(), this runs no atfork handlers, notifies no debugger and sends no SIGCHLD.
long raw_fork() { return syscall(SYS_clone, CLONE_UNTRACED, nullptr, nullptr, nullptr, nullptr); }

// Only system calls are safe here: other threads may have held any lock.
[[noreturn]] void become_helper(int listener, char* const* arguments, char* const* variables) {
  syscall(SYS_setsid);
  if (raw_fork() == 0) {
    if (listener != inherited_listener) syscall(SYS_dup3, listener, inherited_listener, 0);
    syscall(SYS_fcntl, inherited_listener, F_SETFD, 0);
    syscall(SYS_execve, arguments[0], arguments, variables);
  }
  for (;;) syscall(SYS_exit_group, 0);
}

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  std::ranges::transform(texts, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

void close_inherited_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  constexpr int first_foreign = inherited_listener + 1;
  if (syscall(__NR_close_range, first_foreign, ~0U, 0) < 0) {
    for (rlim_t number = first_foreign; number < limit.rlim_cur; ++number) {
      close(static_cast<int>(number));
    }
  }

  const int null_device = open("/dev/null", O_RDWR);
  for (int standard = 0; standard < inherited_listener; ++standard) dup2(null_device, standard);
  if (null_device > inherited_listener) close(null_device);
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

}  // namespace

void launch(std::string_view name, std::vector<std::string> words,
            std::vector<std::string> variables, const base::Descriptor& listener) {
  base::checked(access(words[0].c_str(), X_OK), base::format("run the {} {}", name, words[0]));
  const std::vector<char*> arguments = pointers_to(words);
  const std::vector<char*> environment = pointers_to(variables);

  // The program's signal handlers must not run in the children.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const long child = raw_fork();
  if (child == 0) become_helper(listener.get(), arguments.data(), environment.data());
  const int fork_error = errno;
  if (child > 0) syscall(SYS_wait4, child, nullptr, __WALL, nullptr);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  errno = fork_error;
  base::checked(child, base::format("start the {}", name));
}

void launch_daemon(const base::Settings& settings, const std::string& program,
                   const base::Descriptor& listener) {
  std::vector<std::string> variables{"URNIC_INTERFACE=" + settings.interface_list(),
                                     base::format("URNIC_UDP_PORT={}", settings.udp_port),
                                     "URNIC_FABRIC=" + settings.fabric};
  if (settings.is_on_pretend_host)
    variables.push_back(base::format("{}=", base::host_file_variable));
  launch("daemon", {program, "daemon"}, std::move(variables), listener);
}

void detach_from_launcher() {
  close_inherited_descriptors();
  raise_limits();
  run_on_any_core();
}

}  // namespace urnic::fabric
