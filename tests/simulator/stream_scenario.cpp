// One seed's iWARP run: a handshake and traffic both ways, with the stream cut at any byte, and at
// times damaged, reset or closed.
#include "simulator/activity.hpp"
#include "simulator/stream_flow.hpp"
#include "simulator/stream_world.hpp"

namespace urnic::sim {
namespace {

class StreamScenario {
 public:
  explicit StreamScenario(uint64_t seed)
      : rng_(seed),
        is_peer_to_peer_(rng_.hits(0.7)),
        ends_{{draw_end(is_peer_to_peer_ ? "" : "peer-to-peer"), draw_end("")}},
        flows_{{{rng_, caller().local_qp, listener().local_qp},
                {rng_, listener().local_qp, caller().local_qp}}} {}

  Tally run() {
    listener().answer();
    caller().call(draw_depth());
    const double disturbance = rng_.one_of({0.0, 0.0, 0.005, 0.03});
    for (uint32_t steps = 20 + rng_.below(300); steps > 0; --steps) {
      if (rng_.hits(0.15)) flows_[rng_.below(2)].post();
      if (rng_.hits(disturbance)) disturb();
      carry(rng_.below(2), rng_.one_of({3U, 100U, 100'000U}));
    }
    come_to_rest();
    // A listener may be waiting for the caller's first word.
    flows_[0].post();
    come_to_rest();

    const bool is_up = caller().local_qp.qp.state() == IBV_QPS_RTS;
    expect(is_up || is_harmed_, "the connection broke on a calm network");
    if (is_up) check_flows(true);
    caller().connection.disconnect();
    is_harmed_ = true;
    come_to_rest();
    for (StreamEnd& end : ends_) check_events(end);
    observe();
    check_flows(false);
    return {caller().local_qp.host.nic.counters[core::Counter::wire_packets_sent] +
                listener().local_qp.host.nic.counters[core::Counter::wire_packets_sent],
            flows_[0].successes() + flows_[1].successes()};
  }

 private:
  StreamEnd& caller() { return ends_[0]; }
  StreamEnd& listener() { return ends_[1]; }
  uint8_t draw_depth() { return rng_.one_of<uint8_t>({0, 1, 2, 16, 128}); }

  StreamEnd draw_end(const std::string& without) {
    return {add_iwarp_host(world_, without), rng_.one_of({128U, 1448U, 65483U}),
            rng_.one_of({700U, 20'000U, 1'000'000U})};
  }

  void observe() {
    world_.run(0ns, [] { return false; });
    for (StreamFlow& flow : flows_) flow.observe(is_harmed_);
    const auto fpdus = [](StreamEnd& end, core::Counter counter) {
      return end.local_qp.host.nic.counters[counter];
    };
    expect(fpdus(listener(), core::Counter::wire_packets_sent) == 0 ||
               fpdus(listener(), core::Counter::wire_packets_received) != 0,
           "the listener spoke first");
  }

  // Returns whether anything moved.
  bool carry(size_t side, uint32_t most) {
    MemoryPipe& from = ends_[side].pipe;
    MemoryPipe& to = ends_[1 - side].pipe;
    const size_t size = std::min<size_t>(1 + rng_.below(most), from.in_transit());
    std::vector<std::byte> piece = from.take_sent(size);
    if (size != 0 && side == side_to_damage_) {
      piece[rng_.below(size)] ^= std::byte{1} << rng_.below(8);
      side_to_damage_.reset();
      was_damaged_ = true;
    }
    to.deliver(piece);
    if (from.has_ended()) to.deliver_end(0);
    const bool accepts =
        listener().connection.state() == iwarp::Connection::State::request_received;
    if (accepts) listener().accept(draw_depth());
    observe();
    return size != 0 || accepts;
  }

  void come_to_rest() {
    for (int quiet_rounds = 0; quiet_rounds < 3;) {
      const bool moved = carry(0, 100'000);
      quiet_rounds = carry(1, 100'000) || moved ? 0 : quiet_rounds + 1;
    }
    // A damaged length can leave a reader waiting for bytes that nobody sends.
    if (was_damaged_) reset();
  }

  void reset() {
    for (StreamEnd& end : ends_) end.pipe.deliver_end(ECONNRESET);
    observe();
  }

  void disturb() {
    const uint32_t side = rng_.below(2);
    is_harmed_ = true;
    switch (rng_.below(4)) {
      case 0: return flows_[side].deregister_something();
      case 1: return ends_[side].connection.disconnect();
      case 2: return reset();
      default:
        // MPA's own frames have no CRC.
        if (caller().count(RDMA_CM_EVENT_ESTABLISHED) != 0) side_to_damage_ = side;
    }
  }

  void check_flows(bool is_up) {
    for (const StreamFlow& flow : flows_) flow.check_the_end(is_up);
  }

  void check_events(StreamEnd& end) {
    const long established = end.count(RDMA_CM_EVENT_ESTABLISHED);
    const size_t failures = &end == &caller() && established == 0 ? 1 : 0;
    expect(established <= 1 && end.count(RDMA_CM_EVENT_DISCONNECTED) == established &&
               end.events() == 2 * static_cast<size_t>(established) + failures,
           "a side got {} events, {} of them ESTABLISHED", end.events(), established);
    expect(established == 0 || end.local_qp.qp.state() == IBV_QPS_ERR, "a QP outlived its stream");
    end.local_qp.move_to(IBV_QPS_ERR);
  }

  World world_;
  Rng rng_;
  bool is_peer_to_peer_;
  std::array<StreamEnd, 2> ends_;
  std::array<StreamFlow, 2> flows_;
  bool is_harmed_ = false;
  bool was_damaged_ = false;
  std::optional<size_t> side_to_damage_;
};

}  // namespace

Tally run_iwarp_seed(uint64_t seed) { return StreamScenario(seed).run(); }

}  // namespace urnic::sim
