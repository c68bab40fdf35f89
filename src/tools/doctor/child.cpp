#include "tools/doctor/child.hpp"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "base/descriptor.hpp"
#include "base/error.hpp"

namespace urnic::doctor {

ChildResult run_in_child(const std::function<int()>& work) {
  const base::Descriptor log(base::checked(memfd_create("output", MFD_CLOEXEC), "create a log"));
  std::signal(SIGCHLD, SIG_DFL);
  const pid_t child = base::checked(fork(), "start a check");
  if (child == 0) {
    dup2(log.get(), STDOUT_FILENO);
    dup2(log.get(), STDERR_FILENO);
    alarm(30);
    try {
      _exit(work());
    } catch (const std::exception& error) {
      base::write_all(STDERR_FILENO, std::as_bytes(std::span(std::string_view(error.what()))));
      _exit(1);
    }
  }
  int status = 0;
  waitpid(child, &status, 0);
  std::string output(1 << 16, '\0');
  output.resize(static_cast<size_t>(
      base::checked(pread(log.get(), output.data(), output.size(), 0), "read a check's output")));
  if (WIFSIGNALED(status)) output += strsignal(WTERMSIG(status));
  return {status == 0, output};
}

}  // namespace urnic::doctor
