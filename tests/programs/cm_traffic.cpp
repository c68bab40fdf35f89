// One end of checked traffic over librdmacm, for tests that kill or stop a process meanwhile.
//
//   cm_traffic server|client PORT ROUNDS
//
// Exits with 0 when all rounds are done, and with 3 when the adapter has reported a
// failure. It sleeps on its channels and has no timeout, so a hang shows as one.
#include <poll.h>

#include <cstring>
#include <iostream>

#include "support/cm.hpp"

namespace urnic::test {
namespace {

constexpr uint32_t bulk_bytes = 200'000;

struct ReportedFailure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct RemoteBuffer {
  uint64_t address;
  uint32_t rkey;
};

class Endpoint {
 public:
  Endpoint(bool is_server, uint16_t port) {
    if (is_server) {
      events_.listen("127.0.0.1", port);
      std::cout << "listening" << std::endl;
      adopt(expect(RDMA_CM_EVENT_CONNECT_REQUEST));
      std::cout << "requested" << std::endl;
    } else {
      std::cout << "connecting" << std::endl;
      id_ = events_.resolve("127.0.0.1", port);
    }
    channel_ = check(ibv_create_comp_channel(id_->verbs), "ibv_create_comp_channel");
    cq_ = check(ibv_create_cq(id_->verbs, 16, nullptr, channel_, 0), "ibv_create_cq");
    with_qp(id_, cq_);
    region_ = check(ibv_reg_mr(id_->pd, memory_.data(), memory_.size(), full_access), "ibv_reg_mr");
    post_receive();

    const RemoteBuffer own{reinterpret_cast<uintptr_t>(memory_.data()), region_->rkey};
    rdma_conn_param parameters{&own, sizeof own, 1, 1, 0, 7, 7};
    if ((is_server ? rdma_accept : rdma_connect)(id_, &parameters) != 0)
      throw ReportedFailure(strerror(errno));
    const CmEvent established = expect(RDMA_CM_EVENT_ESTABLISHED);
    if (!is_server) adopt(established);
    std::cout << "connected" << std::endl;
  }

  // Writes to the peer, reads it back, and waits until the peer has done the same.
  void run_round(uint64_t round) {
    fill_pattern(area(0), round);
    post(IBV_WR_RDMA_WRITE, area(0));
    post(IBV_WR_RDMA_READ, area(1));
    await_completions(sends_, 3 * round + 2);
    if (!has_pattern(area(1), round)) throw std::runtime_error("wrong bytes were read");
    post_receive();
    post(IBV_WR_SEND, {});
    await_completions(sends_, 3 * round + 3);
    await_completions(receives_, round + 1);
  }

 private:
  std::span<uint8_t> area(size_t index) { return {&memory_[index * bulk_bytes], bulk_bytes}; }

  void adopt(const CmEvent& event) {
    id_ = event.id;
    std::memcpy(&peer_, event.data.data(), sizeof peer_);
  }

  CmEvent expect(rdma_cm_event_type type) const {
    try {
      return events_.expect(type);
    } catch (const std::runtime_error& error) {
      throw ReportedFailure(error.what());
    }
  }

  void post_receive() const {
    ibv_recv_wr request{};
    ibv_recv_wr* bad = nullptr;
    check(ibv_post_recv(id_->qp, &request, &bad), "ibv_post_recv");
  }

  void post(ibv_wr_opcode opcode, std::span<uint8_t> bytes) const {
    ibv_sge piece{reinterpret_cast<uintptr_t>(bytes.data()), static_cast<uint32_t>(bytes.size()),
                  region_->lkey};
    ibv_send_wr request{1, nullptr, &piece, 1, opcode, IBV_SEND_SIGNALED};
    request.wr.rdma = {peer_.address + 2 * bulk_bytes, peer_.rkey};
    ibv_send_wr* bad = nullptr;
    check(ibv_post_send(id_->qp, &request, &bad), "ibv_post_send");
  }

  void await_completions(const uint64_t& count, uint64_t wanted) {
    for (bool has_ended = false;;) {
      check(ibv_req_notify_cq(cq_, 0), "ibv_req_notify_cq");
      for (ibv_wc wc{}; ibv_poll_cq(cq_, 1, &wc) == 1; ++(wc.wr_id == 1 ? sends_ : receives_)) {
        if (wc.status != IBV_WC_SUCCESS) throw ReportedFailure(ibv_wc_status_str(wc.status));
      }
      if (count >= wanted) return;
      if (has_ended) throw ReportedFailure("disconnected");

      std::array<pollfd, 2> channels{{{channel_->fd, POLLIN, 0}, {events_.channel->fd, POLLIN, 0}}};
      poll(channels.data(), channels.size(), -1);
      has_ended = channels[1].revents != 0;
      ibv_cq* cq = nullptr;
      void* context = nullptr;
      if (channels[0].revents != 0) check(ibv_get_cq_event(channel_, &cq, &context), "an event");
    }
  }

  CmChannel events_;
  rdma_cm_id* id_ = nullptr;
  ibv_comp_channel* channel_ = nullptr;
  ibv_cq* cq_ = nullptr;
  std::vector<uint8_t> memory_ = std::vector<uint8_t>(3 * size_t{bulk_bytes});
  ibv_mr* region_ = nullptr;
  RemoteBuffer peer_{};
  uint64_t sends_ = 0;
  uint64_t receives_ = 0;
};

}  // namespace
}  // namespace urnic::test

int main(int count, char** arguments) {
  using namespace urnic::test;
  const std::vector<std::string> words(arguments, arguments + count);
  try {
    // Never destroyed, so that the process leaves as abruptly as many real ones do.
    static auto* const endpoint =
        new Endpoint(words.at(1) == "server", static_cast<uint16_t>(std::stoul(words.at(2))));
    for (uint64_t round = 0; round < std::stoul(words.at(3)); ++round) endpoint->run_round(round);
    return 0;
  } catch (const ReportedFailure& failure) {
    std::cout << "reported: " << failure.what() << '\n';
    return 3;
  } catch (const std::exception& error) {
    std::cerr << "cm_traffic: " << error.what() << '\n';
    return 1;
  }
}
