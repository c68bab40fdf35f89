// Programs whose keys outlive their memory.
#include <sys/mman.h>

#include "programs/gallery/gallery.hpp"

// The mistakes are on purpose.
#if !defined(__clang__)
#pragma GCC diagnostic ignored "-Wuse-after-free"
#pragma GCC diagnostic ignored "-Wdangling-pointer"
#endif

namespace urnic::test {
namespace {

// More than glibc ever takes from the heap.
constexpr size_t large_bytes = 64 << 20;
constexpr uint32_t page_bytes = 4096;

void write_from(const Node& node, const ibv_mr* region, uint32_t length = 64) {
  post_from(node, {.opcode = IBV_WR_RDMA_WRITE, .id = 42}, sge_in(region, region->addr, length));
}

ibv_mr* register_block(const Node& node, size_t size) {
  return node.register_memory(std::calloc(1, size), size);
}

void use_and_end(Endpoints& ends, void (*end)(const ibv_mr*), const std::function<void()>& use,
                 const ibv_mr* region) {
  if (!ends.is_corrected) end(region);
  use();
  if (ends.is_corrected) end(region);
}

void free_block(const ibv_mr* region) { std::free(region->addr); }

void sends_from_a_freed_block(Endpoints& ends) {
  ends.connect();
  const ibv_mr* region = register_block(*ends.a, 64);
  const auto send = [&] {
    write_from(*ends.a, region);
    spin(ends.a->cq);
  };
  use_and_end(ends, free_block, send, region);
}

void frees_before_the_completion(Endpoints& ends) {
  ends.connect();
  const ibv_mr* region = register_block(*ends.a, 64);
  write_from(*ends.a, region);
  use_and_end(
      ends, free_block, [&] { spin(ends.a->cq); }, region);
}

void frees_under_a_receive(Endpoints& ends) {
  ends.connect();
  const ibv_mr* region = register_block(*ends.a, 64);
  check(ends.a->try_receive({sge_in(region, region->addr, 64)}, 42), "ibv_post_recv");
  const auto receive = [&] {
    ends.b([](Node& node) { node.run({}); });
    spin(ends.a->cq);
  };
  use_and_end(ends, free_block, receive, region);
}

void b_accesses(Endpoints& ends, ibv_wr_opcode opcode, const ibv_mr* region, uint32_t length = 8) {
  ends.b([=, address = reinterpret_cast<uintptr_t>(region->addr), rkey = region->rkey](Node& node) {
    node.peer.address = address;
    node.peer.rkey = rkey;
    // A QP's first request may take another way than the rest.
    node.run({opcode, 0});
    check(node.run({opcode, length}), "the request");
  });
}

template <ibv_wr_opcode Opcode>
void lets_the_peer_use_a_freed_block(Endpoints& ends) {
  ends.connect();
  const ibv_mr* region = register_block(*ends.a, 64);
  use_and_end(
      ends, free_block, [&] { b_accesses(ends, Opcode, region); }, region);
}

void grows_a_registered_vector(Endpoints& ends) {
  ends.connect();
  std::vector<uint64_t> words(8);
  if (ends.is_corrected) words.reserve(9);
  const ibv_mr* region = ends.a->register_memory(words.data(), 64);
  words.push_back(1);
  b_accesses(ends, IBV_WR_RDMA_WRITE, region);
}

void reallocates_a_registered_block(Endpoints& ends) {
  ends.connect();
  const ibv_mr* region = register_block(*ends.a, 64);
  void* grown = std::realloc(region->addr, 128);
  write_from(*ends.a, ends.is_corrected ? ends.a->register_memory(grown, 128) : region);
  spin(ends.a->cq);
  std::free(grown);
}

// A cache of registrations that goes by the address alone.
const ibv_mr* cached(const Endpoints& ends, const ibv_mr* old, void* start) {
  require(start == old->addr, "the new memory is elsewhere");
  return ends.is_corrected ? ends.a->register_memory(start, old->length) : old;
}

void caches_a_key_across_free(Endpoints& ends) {
  ends.connect();
  const ibv_mr* region = register_block(*ends.a, large_bytes);
  free_block(region);
  write_from(*ends.a, cached(ends, region, std::malloc(large_bytes)));
  spin(ends.a->cq);
}

void* map_at(void* place, int flags) {
  return mmap(place, page_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1,
              0);
}

void caches_a_key_across_munmap(Endpoints& ends) {
  ends.connect();
  const ibv_mr* region = ends.a->register_memory(map_memory(page_bytes), page_bytes);
  munmap(region->addr, page_bytes);
  b_accesses(ends, IBV_WR_RDMA_READ, cached(ends, region, map_at(region->addr, 0)));
}

void maps_over_a_region(Endpoints& ends) {
  ends.connect();
  const ibv_mr* region = ends.a->register_memory(map_memory(page_bytes), page_bytes);
  b_accesses(ends, IBV_WR_RDMA_WRITE, cached(ends, region, map_at(region->addr, MAP_FIXED)));
}

// Its buffer is so large that no later call's frame covers the start.
[[gnu::noinline]] const ibv_mr* with_stack_buffer(const Node& node,
                                                  const std::function<void(const ibv_mr*)>& use) {
  std::array<uint8_t, 256 << 10> buffer{};
  const ibv_mr* region = node.register_memory(buffer.data(), buffer.size());
  use(region);
  return region;
}

void returns_before_a_send_completes(Endpoints& ends) {
  ends.connect();
  with_stack_buffer(*ends.a, [&](const ibv_mr* region) {
    write_from(*ends.a, region);
    if (ends.is_corrected) spin(ends.a->cq);
  });
  if (!ends.is_corrected) spin(ends.a->cq);
}

[[gnu::noinline]] void receive_on_the_stack(Endpoints& ends) {
  uint64_t word = 0;
  const ibv_mr* region = ends.a->register_memory(&word, sizeof word);
  check(ends.a->try_receive({sge_in(region, &word, sizeof word)}, 42), "ibv_post_recv");
  ends.b([](Node& node) { node.run({}); });
  if (ends.is_corrected) spin(ends.a->cq);
}

void returns_under_a_receive(Endpoints& ends) {
  ends.connect();
  receive_on_the_stack(ends);
  if (!ends.is_corrected) spin(ends.a->cq);
}

void keeps_the_key_of_a_stack_buffer(Endpoints& ends) {
  ends.connect();
  const auto use = [&](const ibv_mr* region) {
    write_from(*ends.a, region);
    spin(ends.a->cq);
  };
  const ibv_mr* region = with_stack_buffer(*ends.a, use);
  if (!ends.is_corrected) use(region);
}

// As with a count of elements in place of a size.
const ibv_mr* register_too_much(const Endpoints& ends) {
  return ends.a->register_memory(std::calloc(1, ends.is_corrected ? 256 : 64), 256);
}

void sends_more_than_it_allocated(Endpoints& ends) {
  ends.connect();
  write_from(*ends.a, register_too_much(ends), 256);
  spin(ends.a->cq);
}

void offers_more_than_it_allocated(Endpoints& ends) {
  ends.connect();
  b_accesses(ends, IBV_WR_RDMA_READ, register_too_much(ends), 256);
}

}  // namespace

Cases stale_memory() {
  return {{"send-after-free", sends_from_a_freed_block},
          {"free-before-completion", frees_before_the_completion},
          {"free-under-receive", frees_under_a_receive},
          {"remote-write-after-free", lets_the_peer_use_a_freed_block<IBV_WR_RDMA_WRITE>},
          {"remote-read-after-free", lets_the_peer_use_a_freed_block<IBV_WR_RDMA_READ>},
          {"grown-vector", grows_a_registered_vector},
          {"realloc", reallocates_a_registered_block},
          {"cache-after-free", caches_a_key_across_free},
          {"cache-after-munmap", caches_a_key_across_munmap},
          {"mapped-anew", maps_over_a_region},
          {"stack-send", returns_before_a_send_completes},
          {"stack-receive", returns_under_a_receive},
          {"stack-key", keeps_the_key_of_a_stack_buffer},
          {"send-past-allocation", sends_more_than_it_allocated},
          {"read-past-allocation", offers_more_than_it_allocated}};
}

}  // namespace urnic::test
