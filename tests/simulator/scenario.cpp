// One seed's run: a phase with faults, a phase without in which all work must end, and a last
// round.
#include "simulator/activity.hpp"

namespace urnic::sim {
namespace {

// Longer than any retry budget, and than the connection manager's memory.
constexpr Duration time_limit = 300s;

class Scenario {
 public:
  explicit Scenario(uint64_t seed) : rng_(seed), network_(world_, rng_) {
    world_.tries_short_path = [this, chance = rng_.one_of({0.0, 0.5, 0.9})] {
      return rng_.hits(chance);
    };
    for (uint32_t count = 2 + rng_.below(2); count > 0; --count) {
      Host& host = world_.add_host(rng_.one_of({20'000U, 104'000U, 1'000'000U}));
      host.transmitter.expect_quick_replies(rng_.hits(0.5));
    }
    // It takes many QPs to fill the window that they share to one peer.
    for (uint32_t count = rng_.hits(0.05) ? 16 : 1 + rng_.below(2); count > 0; --count) {
      activities_.push_back(reliable_connection(draw_setting()));
    }
    for (const ibv_qp_type type : {IBV_QPT_UC, IBV_QPT_UD}) {
      if (rng_.hits(0.3)) activities_.push_back(unreliable_flow(draw_setting(), type));
    }
    if (rng_.hits(0.5)) activities_.push_back(handshakes(draw_setting()));
  }

  Tally run() {
    run_with_faults();
    network_.stop_faults();
    await_completion("of the faulty phase");
    for (const auto& activity : activities_) activity->begin_last_round();
    await_completion("of the last round");

    Tally tally;
    for (const auto& activity : activities_) {
      activity->check_last_round();
      tally.successes += activity->successes();
    }
    tally.events = world_.frames_delivered();
    return tally;
  }

 private:
  Setting draw_setting() {
    const size_t count = world_.hosts.size();
    const size_t first = rng_.below(count);
    return {rng_, network_, world_.hosts[first],
            world_.hosts[(first + 1 + rng_.below(count - 1)) % count]};
  }

  bool observe() {
    bool all_ended = true;
    for (const auto& activity : activities_) all_ended &= activity->observe();
    return all_ended;
  }

  void run_with_faults() {
    const double disturbance = rng_.one_of({0.0, 0.0, 0.03, 0.15});
    const double partitioning = rng_.one_of({0.0, 0.0, 0.05});
    const Duration longest_pause = rng_.one_of<Duration>({100us, 5ms, 100ms});
    for (uint32_t steps = 5 + rng_.below(rng_.one_of({30U, 150U, 400U})); steps > 0; --steps) {
      Activity& activity = *activities_[rng_.below(activities_.size())];
      activity.act();
      world_.run(rng_.up_to(longest_pause), [this] { return observe(), false; });
      if (rng_.hits(disturbance)) activity.disturb();
      if (rng_.hits(partitioning)) network_.partition(rng_.up_to(300ms));
    }
  }

  void await_completion(std::string_view which) {
    expect(world_.run(time_limit, [this] { return observe() && world_.frames_in_flight() == 0; }),
           "something {} never ended", which);
  }

  World world_;
  Rng rng_;
  FaultyNetwork network_;
  std::vector<std::unique_ptr<Activity>> activities_;
};

}  // namespace

Tally run_seed(uint64_t seed) { return Scenario(seed).run(); }

}  // namespace urnic::sim
