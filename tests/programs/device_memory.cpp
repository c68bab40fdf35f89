// Registers the memory of other devices.
//   device_memory dma-buf   A peer in another process writes and reads a buffer of /dev/udmabuf.
//   device_memory gpu LIBRARY   Loads a GPU's library, and tries what a client of one would.
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/udmabuf.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <cstring>
#include <iostream>

#include "support/peer.hpp"

namespace urnic::test {
namespace {

void expect(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

void use_dma_buf() {
  constexpr size_t size = 1 << 20;
  constexpr uint32_t length = 400'000;
  constexpr uint64_t offset = 8192 + 64;
  constexpr uint64_t iova = 0x7000'0000 + 64;
  Peer peer(true);
  const int memory = memfd_create("buffer", MFD_ALLOW_SEALING);
  check(ftruncate(memory, size), "ftruncate");
  check(fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK), "seal");
  udmabuf_create wanted{static_cast<uint32_t>(memory), UDMABUF_FLAGS_CLOEXEC, 0, size};
  const int buffer = ioctl(open("/dev/udmabuf", O_RDWR), UDMABUF_CREATE, &wanted);
  check(buffer < 0 ? -1 : 0, "/dev/udmabuf");
  auto* start =
      static_cast<uint8_t*>(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0));
  const std::span bytes(start + offset, length);

  Node node;
  expect(ibv_reg_dmabuf_mr(node.pd, offset, size, iova, buffer, full_access) == nullptr,
         "a range beyond the buffer was taken");
  ibv_mr* region = check(ibv_reg_dmabuf_mr(node.pd, offset, length, iova, buffer, full_access),
                         "ibv_reg_dmabuf_mr");
  close(buffer);
  QpInfo info = node.qp_info();
  info.address = iova;
  info.rkey = region->rkey;
  peer.open({});
  node.connect(peer([info](Node& other) {
                 other.connect(info, {.timeout = 20});
                 return other.qp_info();
               }),
               {.timeout = 20});
  const auto peer_runs = [&](WorkRequest work) {
    return peer([work](Node& other) { return other.run(work); });
  };
  const auto peer_holds = [&](uint64_t seed) {
    return peer([seed](Node& other) { return has_pattern(other.bytes(0, length), seed); });
  };

  peer([](Node& other) { fill_pattern(other.bytes(0, length), 1); });
  expect(peer_runs({IBV_WR_RDMA_WRITE, length}) == IBV_WC_SUCCESS && has_pattern(bytes, 1),
         "WRITE");
  fill_pattern(bytes, 2);
  expect(peer_runs({IBV_WR_RDMA_READ, length}) == IBV_WC_SUCCESS && peer_holds(2), "READ");
  fill_pattern(bytes, 3);
  peer([](Node& other) { other.receive(length); });
  const auto from_region = [&](ibv_send_wr& request) {
    *request.sg_list = {iova, length, region->lkey};
  };
  expect(node.run({IBV_WR_SEND}, from_region) == IBV_WC_SUCCESS &&
             peer([](Node& other) { return other.poll().byte_len; }) == length && peer_holds(3),
         "SEND");
  std::memset(bytes.data(), 0, 8);
  expect(peer_runs({.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .compare_add = 5}) == IBV_WC_SUCCESS &&
             bytes[0] == 5,
         "FETCH ADD");
  check(ibv_dereg_mr(region), "ibv_dereg_mr");
  expect(peer_runs({IBV_WR_RDMA_READ}) == IBV_WC_REM_ACCESS_ERR, "the key outlived its region");
  std::cout << "the dma-buf was written and read\n";
}

// A GPU's memory is a range of addresses that the CPU may not touch.
void use_gpu(const char* library) {
  expect(dlopen(library, RTLD_NOW) != nullptr, "dlopen");
  const Node node;
  expect(ibv_reg_dmabuf_mr(node.pd, 0, 4096, 0, -1, 0) == nullptr && errno == EOPNOTSUPP,
         "dma-bufs were advertised");
  node.register_memory(mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
}

}  // namespace
}  // namespace urnic::test

int main(int count, char** words) try {
  count == 3 ? urnic::test::use_gpu(words[2]) : urnic::test::use_dma_buf();
  return 0;
} catch (const std::exception& error) {
  std::cerr << "device_memory: " << error.what() << '\n';
  return 1;
}
