// Two ranks of `urnic run -n 2` move a stream over two devices, and carry on over one if the other
// fails. The receiver checks every byte. The sender goes on until a device has failed, and for a
// while after that.
#include <netinet/in.h>

#include <iostream>

#include "support/cm.hpp"
#include "support/stream.hpp"

namespace urnic::test {
namespace {

constexpr uint32_t chunk_bytes = 200'000;
constexpr uint32_t chunks_in_round = 16;
constexpr uint64_t rounds_after_failure = 20;
constexpr uint64_t no_more_rounds = UINT64_MAX;

int meet(bool listens) {
  const std::string_view meeting = check(std::getenv("URNIC_MEETING"), "URNIC_MEETING");
  const size_t colon = meeting.rfind(':');
  sockaddr_storage address = socket_address(std::string(meeting.substr(0, colon)).c_str(),
                                            static_cast<uint16_t>(std::atoi(&meeting[colon + 1])));
  const int own = socket(AF_INET, SOCK_STREAM, 0);
  if (listens) {
    check(bind(own, generic(address), sizeof address) | listen(own, 1), "listen");
    return accept(own, nullptr, nullptr);
  }
  check(eventually([&] { return connect(own, generic(address), sizeof address) == 0; }) ? 0 : -1,
        "connect");
  return own;
}

// Both devices have the first one's buffer as a region.
struct Rails {
  explicit Rails(const Stream& peer) {
    for (Node& rail : nodes) {
      rail.mr = rail.register_memory(nodes[0].buffer, chunk_bytes * chunks_in_round);
      QpInfo info = rail.qp_info();
      info.address = reinterpret_cast<uintptr_t>(nodes[0].buffer);
      peer.put(info);
      rail.connect(peer.get<QpInfo>(), {.timeout = 14});
    }
    peer.put(true);
    peer.get<bool>();
  }

  std::span<uint8_t> chunk(uint32_t index) const {
    return nodes[0].bytes(index * chunk_bytes, chunk_bytes);
  }

  void post(size_t rail, uint32_t index) const {
    nodes[rail].post({.opcode = IBV_WR_RDMA_WRITE,
                      .length = chunk_bytes,
                      .remote_offset = index * chunk_bytes,
                      .id = index},
                     [&](ibv_send_wr& work) {
                       work.sg_list->addr = reinterpret_cast<uintptr_t>(chunk(index).data());
                     });
  }

  std::array<Node, 2> nodes{Node({.buffer_bytes = chunk_bytes * chunks_in_round}),
                            Node({.device = 1})};
};

void send_all(const Stream& peer) {
  const Rails rails(peer);
  std::optional<size_t> survivor;
  uint64_t last_round = no_more_rounds;
  for (uint64_t round = 0; round <= last_round; ++round) {
    std::array<uint32_t, 2> posted{};
    for (uint32_t index = 0; index < chunks_in_round; ++index) {
      fill_pattern(rails.chunk(index), round * chunks_in_round + index);
      rails.post(survivor.value_or(index % 2), index);
      ++posted[survivor.value_or(index % 2)];
    }
    for (size_t rail = 0; posted[0] + posted[1] != 0; rail ^= 1) {
      const std::optional<ibv_wc> completion = rails.nodes[rail].try_poll(0ms);
      if (!completion) continue;
      --posted[rail];
      if (completion->status == IBV_WC_SUCCESS) continue;
      check(survivor == rail ? EIO : 0, "both devices");
      if (!survivor) last_round = round + rounds_after_failure;
      survivor = rail ^ 1;
      rails.post(*survivor, static_cast<uint32_t>(completion->wr_id));
      ++posted[*survivor];
    }
    peer.put(round);
    peer.get<bool>();
    if (round == 2) std::cout << "under way" << std::endl;
  }
  peer.put(no_more_rounds);
  std::cout << "went on over device " << survivor.value_or(2) << '\n';
}

void receive_all(const Stream& peer) {
  const Rails rails(peer);
  for (uint64_t round = 0; (round = peer.get<uint64_t>()) != no_more_rounds; peer.put(true)) {
    for (uint32_t index = 0; index < chunks_in_round; ++index)
      check(has_pattern(rails.chunk(index), round * chunks_in_round + index) ? 0 : EBADMSG,
            "a chunk");
  }
  std::cout << "every byte is right\n";
}

}  // namespace
}  // namespace urnic::test

int main() {
  using namespace urnic::test;
  const bool sends = std::string_view(check(std::getenv("URNIC_RANK"), "URNIC_RANK")) == "0";
  const Stream peer(meet(sends));
  sends ? send_all(peer) : receive_all(peer);
}
