// A connected QP with work outstanding, whose region lies between bytes that nothing may touch. The
// sanitizers cannot see DMA.
#pragma once

#include "fuzz/input.hpp"
#include "simulator/world.hpp"

namespace urnic::fuzz {

inline bool is_zero(ConstBytes bytes) {
  return std::ranges::count(bytes, std::byte{}) == std::ssize(bytes);
}

struct GuardedBuffer : sim::Buffer {
  static constexpr uint32_t region_bytes = 2048;

  explicit GuardedBuffer(sim::Host& host) : Buffer(host, std::vector<std::byte>(3 * region_bytes)) {
    core::Grant middle = host.keys.find(key)->grant;
    middle.host += middle.length = region_bytes;
    host.keys.change_region(key, middle);
  }

  ~GuardedBuffer() {
    const ConstBytes all = bytes;
    require(is_zero(all.first(region_bytes)) && is_zero(all.last(region_bytes)),
            "no byte lands outside a region");
  }
};

class Victim {
 public:
  explicit Victim(uint8_t choice)
      : local_qp(world.add_host(100'000),
                 std::array{IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD}[choice % 4]),
        peer(world.add_host(100'000), local_qp.qp.type()),
        buffer(local_qp.host) {}

  void start(Input& input) {
    ibv_qp_attr values = sim::Qp::usual_attributes();
    values.path_mtu = IBV_MTU_256;
    values.max_dest_rd_atomic = 2;
    local_qp.connect(peer, values);
    const bool is_reliable = local_qp.qp.type() == IBV_QPT_RC;
    for (uint64_t id = 0; id < 4; ++id) {
      local_qp.post_receive(id, buffer);
      const auto operation = static_cast<Operation>(is_reliable ? input.next() % 6 : 0);
      const uint32_t length = operation > Operation::read ? 8 : input.next() * 3U;
      local_qp.post(id, {.operation = operation, .length = length}, buffer, {});
    }
  }

  sim::World world;
  sim::Qp local_qp;
  sim::Qp peer;
  GuardedBuffer buffer;
};

}  // namespace urnic::fuzz
