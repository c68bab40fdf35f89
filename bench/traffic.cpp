// Prints a line for each size: bytes, microseconds of SEND and WRITE, and GB/s of SEND, WRITE and
// READ.
//
//   traffic sweep MILLISECONDS
#include <sched.h>

#include <iostream>

#include "streams.hpp"

namespace urnic::test {
namespace {

// Threads and children that start afterwards inherit it.
void keep_to_core(const cpu_set_t& allowed, int nth) {
  cpu_set_t chosen{};
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed) && nth-- == 0) CPU_SET(core, &chosen);
  }
  check(sched_setaffinity(0, sizeof chosen, &chosen), "taking a core for each side");
}

// A point takes less time than the scheduler needs to move two busy processes apart.
void sweep(std::chrono::milliseconds length) {
  cpu_set_t allowed{};
  check(sched_getaffinity(0, sizeof allowed, &allowed), "sched_getaffinity");
  keep_to_core(allowed, 1);
  Peer peer(true);
  keep_to_core(allowed, 0);
  Node node(setup);
  join(node, peer);
  for (uint32_t size = 1; size <= max_bytes; size *= 2) {
    std::cout << size;
    for (const auto opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE})
      std::cout << ' ' << latency_us(node, peer, opcode, size, length);
    for (const auto opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ})
      std::cout << ' ' << bandwidth_gbs(node, peer, opcode, size, length);
    std::cout << '\n';
  }
}

}  // namespace
}  // namespace urnic::test

int main(int count, char** arguments) {
  using namespace urnic::test;
  if (count != 3 || std::string_view(arguments[1]) != "sweep") {
    std::cerr << "usage: traffic sweep MILLISECONDS\n";
    return 2;
  }
  sweep(1ms * std::stol(arguments[2]));
}
