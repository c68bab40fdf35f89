// What the kernel's own mechanisms achieve with nothing on top. Prints one figure.
#include <netinet/in.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <iostream>

#include "support/node.hpp"

namespace urnic::test {
namespace {

// Runs `step` here and `answer` in a child, and returns the seconds that one step takes.
template <typename Step, typename Answer>
double seconds_per_step(uint64_t count, Step step, Answer answer) {
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (uint64_t round = 1;; ++round) answer(parent, round);
  }
  const uint64_t warm_up = count / 10;
  for (uint64_t round = 1; round <= warm_up; ++round) step(child, round);
  const auto start = std::chrono::steady_clock::now();
  for (uint64_t round = 1; round <= count; ++round) step(child, warm_up + round);
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  return taken.count() / static_cast<double>(count);
}

void write_to(pid_t pid, void* from, void* to, size_t size) {
  const iovec local{from, size};
  const iovec remote{to, size};
  check(process_vm_writev(pid, &local, 1, &remote, 1, 0) < 0 ? -1 : 0, "process_vm_writev");
}

double attach_latency_us() {
  auto* mailbox = reinterpret_cast<uint64_t*>(map_memory(4096));
  const auto tell = [=](pid_t pid, uint64_t round) {
    write_to(pid, &round, mailbox, sizeof round);
  };
  const auto await = [=](uint64_t round) {
    while (std::atomic_ref(*mailbox).load() != round) continue;
  };
  const auto ping = [=](pid_t pid, uint64_t round) {
    tell(pid, round);
    await(round);
  };
  const auto pong = [=](pid_t pid, uint64_t round) {
    await(round);
    tell(pid, round);
  };
  return seconds_per_step(100'000, ping, pong) / 2 * 1e6;
}

double attach_bandwidth_gbs() {
  constexpr size_t size = 1 << 20;
  uint8_t* source = map_memory(size);
  uint8_t* target = map_memory(size);
  fill_pattern({source, size}, 1);
  const auto write = [=](pid_t pid, uint64_t) { write_to(pid, source, target, size); };
  return size / seconds_per_step(4000, write, [](pid_t, uint64_t) { pause(); }) / 1e9;
}

double udp_latency_us() {
  std::array<int, 2> sockets{};
  std::array<sockaddr_in, 2> addresses{};
  const auto address_of = [&](size_t side) {
    return reinterpret_cast<sockaddr*>(&addresses[side]);
  };
  socklen_t size = sizeof(sockaddr_in);
  for (const size_t side : {0, 1}) {
    sockets[side] = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0);
    addresses[side] = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    check(bind(sockets[side], address_of(side), size), "bind");
    getsockname(sockets[side], address_of(side), &size);
  }
  for (const size_t side : {0, 1})
    check(connect(sockets[side], address_of(1 - side), size), "connect");
  const auto ping = [&](pid_t, uint64_t round) {
    send(sockets[0], &round, sizeof round, 0);
    while (recv(sockets[0], &round, sizeof round, 0) < 0) continue;
  };
  const auto pong = [&](pid_t, uint64_t round) {
    while (recv(sockets[1], &round, sizeof round, 0) < 0) continue;
    send(sockets[1], &round, sizeof round, 0);
  };
  return seconds_per_step(30'000, ping, pong) / 2 * 1e6;
}

}  // namespace
}  // namespace urnic::test

int main(int count, char** arguments) {
  using namespace urnic::test;
  const std::string_view name = count == 2 ? arguments[1] : "";
  for (const auto& [known, measure] : {std::pair("attach-latency", &attach_latency_us),
                                       std::pair("attach-bandwidth", &attach_bandwidth_gbs),
                                       std::pair("udp-latency", &udp_latency_us)}) {
    if (name != known) continue;
    std::cout << measure() << '\n';
    return 0;
  }
  std::cerr << "usage: bare attach-latency|attach-bandwidth|udp-latency\n";
  return 2;
}
