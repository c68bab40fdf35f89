// Runs seeded sequences of requests, some of them wrong, whose outcome does not depend on timing.
// Prints a line for each: its seed, its successful and its failed completions, and a digest of all
// results, completions and bytes.
//
// On the wire a UC request may complete before it has arrived, so `reliable` leaves UC out.
//
//   sequences COUNT [reliable]
#include <sys/mman.h>

#include <array>
#include <iostream>
#include <random>

#include "support/node.hpp"

namespace urnic::test {
namespace {

// The requester sends from the first half of its buffer, and READs into the second.
constexpr uint32_t half_bytes = 8192;
constexpr uint32_t max_bytes = 4200;
constexpr uint64_t last_id = 1000;

struct End : Node {
  explicit End(const Setup& setup) : Node(setup) {
    check(mprotect(gone->addr, gone->length, PROT_NONE), "mprotect");
  }

  ibv_mr* read_only = register_memory(buffer, setup.buffer_bytes, IBV_ACCESS_REMOTE_READ);
  ibv_mr* foreign = check(ibv_reg_mr(check(ibv_alloc_pd(context), "ibv_alloc_pd"), buffer,
                                     setup.buffer_bytes, full_access),
                          "ibv_reg_mr");
  ibv_mr* gone = register_memory(map_memory(half_bytes), half_bytes, IBV_ACCESS_LOCAL_WRITE);
};

struct Pair {
  Pair(ibv_qp_type type, bool shares_receives)
      : setup{.type = type,
              .buffer_bytes = size_t{2} * half_bytes,
              .shares_receives = shares_receives} {}

  Setup setup;
  End requester{setup};
  End responder{setup};
};

class Sequence {
 public:
  Sequence(Pair& pair, uint64_t seed) : from_(pair.requester), to_(pair.responder), random_(seed) {}

  void run() {
    const Tuning tuning{.rnr_retries = 0,
                        .access = one_in(30) ? unsigned{IBV_ACCESS_REMOTE_READ} : remote_access};
    for (End* end : {&from_, &to_}) {
      check(end->move_to(IBV_QPS_RESET), "RESET");
      fill_pattern(end->bytes(0, end->setup.buffer_bytes), random_());
    }
    from_.connect(to_.qp_info(), tuning);
    to_.connect(from_.qp_info(), tuning);
    for (uint32_t id = below(24); id > 0; --id) post_receive(id);
    for (uint32_t id = 1 + below(24); id > 0; --id) post_request(id);

    from_.post({.opcode = IBV_WR_RDMA_WRITE, .length = 0, .id = last_id});
    while (note(from_.poll()) != last_id) continue;
    check(to_.move_to(IBV_QPS_ERR), "ERR");
    for (ibv_wc wc{}; ibv_poll_cq(to_.cq, 1, &wc) == 1;) note(wc);
    for (const End* end : {&from_, &to_}) {
      mix(std::hash<std::string_view>()(
          {reinterpret_cast<const char*>(end->buffer), end->setup.buffer_bytes}));
    }
    std::cout << successes_ << ' ' << failures_ << ' ' << digest_ << '\n';
  }

 private:
  uint32_t below(uint32_t limit) { return static_cast<uint32_t>(random_() % limit); }
  bool one_in(uint32_t count) { return below(count) == 0; }
  void mix(uint64_t value) { digest_ = (digest_ ^ value) * 0x9e3779b97f4a7c15 + (digest_ >> 32); }

  uint64_t note(const ibv_wc& wc) {
    if (wc.status != IBV_WC_WR_FLUSH_ERR) ++(wc.status == IBV_WC_SUCCESS ? successes_ : failures_);
    for (const uint64_t field :
         std::initializer_list<uint64_t>{wc.wr_id, wc.status, wc.opcode, wc.vendor_err, wc.byte_len,
                                         wc.imm_data, wc.wc_flags}) {
      mix(field);
    }
    return wc.wr_id;
  }

  // Now and then the key is unknown, lacks a right or is of another PD, or the range is outside.
  void spoil(const End& end, uint64_t& address, uint32_t& key) {
    switch (below(200)) {
      case 0: key ^= 0x4000'0000; break;
      case 1: key = end.read_only->rkey; break;
      case 2: key = end.foreign->rkey; break;
      case 3: address = reinterpret_cast<uintptr_t>(end.buffer) - 1; break;
      case 4: address = reinterpret_cast<uintptr_t>(end.buffer) + end.setup.buffer_bytes - 1; break;
      default: break;
    }
  }

  std::vector<ibv_sge> draw_sges(const End& end, uint32_t offset, uint32_t length,
                                 bool may_be_gone) {
    ibv_sge sge = end.sge(offset, length);
    spoil(end, sge.addr, sge.lkey);
    if (may_be_gone && one_in(200))
      sge = {reinterpret_cast<uintptr_t>(end.gone->addr), length, end.gone->lkey};
    if (!one_in(10)) return {sge};
    const uint32_t cut = below(length + 1);
    return {{sge.addr, cut, sge.lkey}, {sge.addr + cut, length - cut, sge.lkey}};
  }

  void post_receive(uint32_t id) {
    const uint32_t length = one_in(20) ? below(64) : max_bytes;
    mix(to_.try_receive(draw_sges(to_, below(half_bytes), length, true), id));
  }

  void post_request(uint32_t id) {
    constexpr std::array opcodes{IBV_WR_SEND,       IBV_WR_SEND,       IBV_WR_SEND_WITH_IMM,
                                 IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM,
                                 IBV_WR_RDMA_READ};
    const ibv_wr_opcode opcode = opcodes[below(opcodes.size())];
    const bool reads = opcode == IBV_WR_RDMA_READ;
    const uint32_t length = one_in(6) ? below(max_bytes) : below(70);
    const uint32_t offset = below(half_bytes - max_bytes) + (reads ? half_bytes : 0);
    // A READ finds its target gone only at the response, when later requests may have run or not.
    std::vector<ibv_sge> sges = draw_sges(from_, offset, length, !reads);
    ibv_send_wr request{id, nullptr, sges.data(), static_cast<int>(sges.size()), opcode};
    for (const unsigned flag : {IBV_SEND_SIGNALED, IBV_SEND_SOLICITED, IBV_SEND_INLINE}) {
      if (one_in(3)) request.send_flags |= flag;
    }
    if (one_in(20)) request.send_flags |= IBV_SEND_FENCE;
    request.imm_data = below(UINT32_MAX);
    request.wr.rdma = {from_.peer.address + below(half_bytes), from_.peer.rkey};
    spoil(to_, request.wr.rdma.remote_addr, request.wr.rdma.rkey);
    // Inline bytes have no key, so they must not come from outside the buffer.
    if (sges.front().addr != from_.sge(offset, 0).addr && sges.front().lkey != from_.gone->lkey)
      request.send_flags = IBV_SEND_SIGNALED;
    ibv_send_wr* bad = nullptr;
    mix(ibv_post_send(from_.qp, &request, &bad));
    // With this, the next request finds none in flight.
    if (one_in(4)) ibv_poll_cq(from_.cq, 0, nullptr);
  }

  End& from_;
  End& to_;
  std::mt19937_64 random_;
  uint64_t digest_ = 0;
  unsigned successes_ = 0;
  unsigned failures_ = 0;
};

}  // namespace
}  // namespace urnic::test

int main(int count, char** arguments) {
  using namespace urnic::test;
  const bool is_reliable = count == 3 && std::string_view(arguments[2]) == "reliable";
  if (count != 2 && !is_reliable) {
    std::cerr << "usage: sequences COUNT [reliable]\n";
    return 2;
  }
  std::array<Pair, 3> pairs{{{IBV_QPT_RC, false}, {IBV_QPT_RC, true}, {IBV_QPT_UC, false}}};
  for (uint64_t seed = 0; seed < std::stoul(arguments[1]); ++seed) {
    std::cout << seed << ' ';
    Sequence(pairs[seed % (is_reliable ? 2 : pairs.size())], seed).run();
  }
}
