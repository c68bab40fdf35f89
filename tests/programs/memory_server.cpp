// Accepts every connection. The reply holds the address and rkey of 16 MiB to read and write.
//
//   memory_server PORT
#include <cstring>

#include "support/cm.hpp"

int main(int count, char** arguments) {
  using namespace urnic::test;
  if (count != 2) return 2;
  const CmChannel requests;
  const rdma_cm_id* listener =
      requests.listen("127.0.0.1", static_cast<uint16_t>(std::stoi(arguments[1])));
  constexpr size_t size = 16 << 20;
  const ibv_mr* region =
      check(ibv_reg_mr(listener->pd, map_memory(size), size, full_access), "ibv_reg_mr");
  std::array<uint8_t, 12> place{};
  std::memcpy(place.data(), &region->addr, 8);
  std::memcpy(&place[8], &region->rkey, 4);

  for (rdma_cm_event* event = nullptr; rdma_get_cm_event(requests.channel, &event) == 0;) {
    const rdma_cm_event seen = *event;
    rdma_ack_cm_event(event);
    rdma_conn_param reply{place.data(), place.size(), RDMA_MAX_RESP_RES, RDMA_MAX_INIT_DEPTH};
    if (seen.event == RDMA_CM_EVENT_DISCONNECTED || (seen.event == RDMA_CM_EVENT_CONNECT_REQUEST &&
                                                     rdma_accept(with_qp(seen.id), &reply) != 0)) {
      rdma_destroy_ep(seen.id);
    }
  }
  return 1;
}
