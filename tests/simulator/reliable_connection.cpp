// An RC connection with traffic both ways, which breaks and is set up again.
#include "simulator/activity.hpp"
#include "simulator/reliable_flow.hpp"

namespace urnic::sim {
namespace {

class ReliableConnection final : public Activity {
 public:
  explicit ReliableConnection(const Setting& setting)
      : rng_(setting.rng),
        ends_{{{setting.first, IBV_QPT_RC}, {setting.second, IBV_QPT_RC}}},
        flows_{{{rng_, setting.network, ends_[0], ends_[1]},
                {rng_, setting.network, ends_[1], ends_[0]}}},
        first_psn_(rng_.hits(0.5) ? mask_24_bits - rng_.spread(2000) : rng_.below(mask_24_bits)) {
    connect();
  }

  void act() override {
    if (is_broken() && rng_.hits(0.3)) reconnect();
    flows_[rng_.hits(0.7) ? 0 : 1].post(false);
  }

  void disturb() override {
    const uint32_t side = rng_.below(2);
    if (rng_.hits(0.6)) return flows_[side].deregister_something();
    if (ends_[side].qp.state() == IBV_QPS_RESET) return;
    observe();
    was_stopped_[side] = true;
    const bool resets = rng_.hits(0.5);
    ends_[side].move_to(resets ? IBV_QPS_RESET : IBV_QPS_ERR);
    if (resets) flows_[side].expect_no_more();
  }

  bool observe() override {
    for (const size_t side : {0, 1}) {
      flows_[side].observe(was_stopped_[side] || flows_[1 - side].gave_responder_cause());
    }
    return flows_[0].is_done() && flows_[1].is_done();
  }

  void begin_last_round() override {
    if (is_broken()) reconnect();
    for (ReliableFlow& flow : flows_) flow.post(true);
  }

  void check_last_round() override {
    expect(!is_broken(), "an RC connection broke on a calm network");
    reconnect();
  }

  uint64_t successes() const override { return flows_[0].successes() + flows_[1].successes(); }

 private:
  bool is_broken() const {
    return ends_[0].qp.state() != IBV_QPS_RTS || ends_[1].qp.state() != IBV_QPS_RTS;
  }

  void connect() {
    ibv_qp_attr values = Qp::usual_attributes();
    values.path_mtu = static_cast<ibv_mtu>(IBV_MTU_256 + rng_.below(5));
    values.max_rd_atomic = values.max_dest_rd_atomic = rng_.one_of<uint8_t>({1, 2, 4, 16, 128});
    // Packets of the connection's earlier lives may still be about.
    first_psn_ += std::exchange(psn_step_, 1U << 19);
    for (const uint32_t side : {0, 1}) {
      values.sq_psn = first_psn_ - side * 77;
      values.rq_psn = first_psn_ - (1 - side) * 77;
      values.timeout = rng_.one_of<uint8_t>({10, 10, 12, 14});
      values.retry_cnt = rng_.one_of<uint8_t>({0, 2, 7, 7, 7});
      values.rnr_retry = rng_.one_of<uint8_t>({0, 3, 7, 7, 7, 7});
      values.min_rnr_timer = rng_.one_of<uint8_t>({1, 8, 12, 20});
      ends_[side].connect(ends_[1 - side], values);
      if (rng_.hits(0.1)) ends_[side].qp.limit_rate(rng_.one_of({2000U, 1'000'000U}), 0);
    }
  }

  void reconnect() {
    observe();
    was_stopped_ = {true, true};
    for (Qp& end : ends_) {
      if (end.qp.state() != IBV_QPS_RESET) end.move_to(IBV_QPS_ERR);
    }
    observe();
    for (ReliableFlow& flow : flows_) flow.restart();
    for (Qp& end : ends_) end.move_to(IBV_QPS_RESET);
    was_stopped_ = {};
    connect();
  }

  Rng& rng_;
  std::array<Qp, 2> ends_;
  std::array<ReliableFlow, 2> flows_;
  uint32_t first_psn_;
  uint32_t psn_step_ = 0;
  std::array<bool, 2> was_stopped_{};
};

}  // namespace

std::unique_ptr<Activity> reliable_connection(const Setting& setting) {
  return std::make_unique<ReliableConnection>(setting);
}

}  // namespace urnic::sim
