#include "tools/cli/ranks.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <random>

#include "base/text.hpp"
#include "tools/cli/supervise.hpp"

namespace urnic::cli {
namespace {

void detach_stdin() {
  const int nothing = open("/dev/null", O_RDONLY);
  if (nothing > STDIN_FILENO) {
    dup2(nothing, STDIN_FILENO);
    close(nothing);
  }
}

void report_failure(int rank, int status) {
  if (WIFSIGNALED(status)) {
    base::warn(base::format("rank {} was ended by signal {} ({})", rank, WTERMSIG(status),
                            strsignal(WTERMSIG(status))));
  } else if (WEXITSTATUS(status) != 0) {
    base::warn(base::format("rank {} exited with status {}", rank, WEXITSTATUS(status)));
  }
}

}  // namespace

int run_ranks(int count, bool quiet, const std::function<int()>& start) {
  // Rank 0 listens on this abstract socket, and the other ranks connect to it.
  std::random_device entropy;
  const std::string bootstrap_socket =
      base::format("@urnic-job-{:08x}{:08x}", entropy(), entropy());
  const auto start_rank = [&](int rank) {
    setenv("URNIC_RANK", std::to_string(rank).c_str(), 1);
    setenv("URNIC_SIZE", std::to_string(count).c_str(), 1);
    setenv("URNIC_MEETING", bootstrap_socket.c_str(), 1);
    if (rank != 0) detach_stdin();
    return start();
  };
  return supervise_all(count, start_rank, [&](int rank, int status) {
    if (!quiet) report_failure(rank, status);
  });
}

}  // namespace urnic::cli
