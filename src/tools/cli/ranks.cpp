#include "tools/cli/ranks.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <random>

#include "base/pretend_hosts.hpp"
#include "base/text.hpp"
#include "tools/cli/supervise.hpp"
#include "tools/cluster/cluster.hpp"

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

// Rank 0 listens there, and the other ranks connect to it.
std::string meeting_place(const base::Settings& settings) {
  std::random_device entropy;
  if (!settings.is_on_pretend_host)
    return base::format("@urnic-job-{:08x}{:08x}", entropy(), entropy());
  // Above Linux's ephemeral ports.
  const int port = std::uniform_int_distribution(61000, UINT16_MAX)(entropy);
  return base::format("{}:{}", base::host_address(1, 0).text(), port);
}

}  // namespace

int run_ranks(int count, const base::Settings& settings, const std::function<int()>& start,
              const Watch& watch) {
  const std::string bootstrap_socket = meeting_place(settings);
  const auto start_rank = [&](int rank) {
    setenv("URNIC_RANK", std::to_string(rank).c_str(), 1);
    setenv("URNIC_SIZE", std::to_string(count).c_str(), 1);
    setenv("URNIC_MEETING", bootstrap_socket.c_str(), 1);
    if (rank != 0) detach_stdin();
    if (const auto hosts =
            settings.is_on_pretend_host ? cluster::Cluster::find(settings) : std::nullopt)
      hosts->enter(1 + rank % hosts->size());
    return start();
  };
  return supervise_all(
      count, start_rank,
      [&](int rank, int status) {
        if (!settings.quiet) report_failure(rank, status);
      },
      watch);
}

}  // namespace urnic::cli
