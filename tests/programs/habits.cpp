// What real programs do to the process that an adapter lives in.
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "support/cases.hpp"
#include "support/cm.hpp"

namespace urnic::test {
namespace {

void require(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

// The handlers of exit() join a thread that uses the adapter, and then clean up.
void exits_in_a_signal_handler(Endpoints& ends) {
  ends.connect();
  static const Node& node = *ends.a;
  static std::atomic<bool> is_ending = false;
  static auto* const helper = new std::thread([] {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    for (ibv_port_attr port{}; !is_ending; std::this_thread::sleep_for(100us))
      ibv_query_port(node.context, 1, &port);
  });
  std::atexit([] {
    is_ending = true;
    helper->join();
    if (ibv_destroy_qp(node.qp) != 0 || ibv_dereg_mr(node.mr) != 0) _exit(1);
  });
  std::signal(SIGALRM, [](int) { std::exit(0); });  // NOLINT(bugprone-signal-handler)
  const itimerval soon{.it_value = {0, 20'000}};
  setitimer(ITIMER_REAL, &soon, nullptr);
  for (ibv_wc wc{};;) {
    node.post({IBV_WR_RDMA_WRITE, 4096});
    while (ibv_poll_cq(node.cq, 1, &wc) == 0) continue;
  }
}

void use_the_adapter_afresh() {
  Node node;
  node.connect(node.qp_info());
  check(node.run({IBV_WR_RDMA_WRITE, 8, 0, 8}), "a WRITE");
  CmChannel().listen("127.0.0.1");
}

// Its logs take the numbers that the adapter's descriptors had.
void closes_all_descriptors(Endpoints& ends) {
  constexpr int logs_end = 40;
  ends.connect();
  check(ends.a->run({IBV_WR_RDMA_WRITE}), "a WRITE");
  closefrom(3);
  std::map<int, ino_t> logs;
  const auto status_of = [](int log) {
    struct stat status {};
    check(fstat(log, &status), "a log");
    return status;
  };
  for (int log = 0; log < logs_end; logs[log] = status_of(log).st_ino) log = memfd_create("log", 0);

  const pid_t child = fork();
  require(ibv_alloc_pd(ends.a->context) == nullptr && errno == EIO, "an old handle still works");
  ends.a.reset();
  use_the_adapter_afresh();
  for (const auto& [log, inode] : logs)
    require(status_of(log).st_ino == inode && status_of(log).st_size == 0, "a log was touched");
  if (child == 0) _exit(0);
  int status = -1;
  waitpid(child, &status, 0);
  require(status == 0, "the child failed");
}

void opens_unversioned_names(Endpoints& /*ends*/) {
  for (const auto& [library, function] : {std::pair("libibverbs.so", "ibv_get_device_list"),
                                          std::pair("librdmacm.so", "rdma_listen")}) {
    require(
        dlsym(check(dlopen(library, RTLD_NOW), library), function) == dlsym(RTLD_DEFAULT, function),
        library);
  }
}

void outgrows_its_file_limit(Endpoints& ends) {
  ends.a = std::make_unique<Node>();
  ends.a->connect(ends.a->qp_info());
  constexpr rlimit small{300'000, 300'000};
  check(setrlimit(RLIMIT_FSIZE, &small), "setrlimit");
  for (int count = 0; count < 10'000; ++count)
    check(ends.a->run({IBV_WR_RDMA_WRITE, 8, 0, 8}), "a WRITE");
}

}  // namespace
}  // namespace urnic::test

int main(int count, char** arguments) {
  using namespace urnic::test;
  return run_case({{"exit-in-handler", exits_in_a_signal_handler},
                   {"closes-descriptors", closes_all_descriptors},
                   {"dlopen", opens_unversioned_names},
                   {"file-limit", outgrows_its_file_limit}},
                  {arguments, static_cast<size_t>(count)});
}
