// One seed's run on the direct path: flows between processes that are stopped and killed.
#include "simulator/activity.hpp"
#include "simulator/direct/flow.hpp"

namespace urnic::sim {
namespace {

// Far longer than any run in which nobody sleeps through a message.
constexpr Duration time_limit = 20s;

class DirectScenario {
 public:
  explicit DirectScenario(uint64_t seed) : rng_(seed) {
    fabric_.wire_only = rng_.hits(0.15);
    fabric_.forbids_attach = rng_.hits(0.1);
    for (uint8_t slot = 1, last = rng_.one_of<uint8_t>({2, 2, 3}); slot <= last; ++slot) {
      fabric_.processes.push_back(std::make_unique<Process>(fabric_, Slot{slot}));
      core::Nic& nic = fabric_.processes.back()->nic;
      nic.has_short_path = rng_.hits(0.8);
      nic.has_shards = nic.has_short_path && !fabric_.wire_only && rng_.hits(0.9);
    }
    const bool may_fail = rng_.hits(0.5);
    for (uint32_t count = rng_.one_of({1U, 1U, 2U, 3U}); count > 0; --count) {
      Process& from = any_process();
      Process* to = &any_process();
      while (to == &from && rng_.hits(0.9)) to = &any_process();
      flows_.emplace_back(fabric_, from, *to, may_fail);
    }
    for (uint32_t count = rng_.one_of({0U, 0U, 1U, 4U}); count > 0; --count) {
      fabric_.machine.at_step(any_step(), [this] { any_process().stop_for(rng_.up_to(60ms)); });
    }
    if (may_fail && rng_.hits(0.4))
      fabric_.machine.at_step(any_step(), [this] { any_process().kill(); });
  }

  Tally run() {
    Machine& machine = fabric_.machine;
    if (!machine.run(time_limit, [this] { return std::ranges::all_of(flows_, &Flow::is_done); })) {
      expect(false, "no progress: {}",
             std::ranges::find_if_not(flows_, &Flow::is_done)->describe());
    }
    // Late copies land, and then every thread that is alive must be asleep with no timeout.
    const uint64_t switches = machine.switches();
    machine.run(time_limit, [] { return false; });
    expect(machine.switches() - switches < 20'000, "an idle process keeps waking up");

    Tally tally{machine.switches()};
    for (const Flow& flow : flows_) {
      flow.check_memory();
      tally.successes += flow.successes();
    }
    fabric_.is_ending = true;
    for (const auto& process : fabric_.processes) process->shut_down();
    expect(machine.run(time_limit, [&] { return !machine.has_threads(); }), "a thread never ended");
    return tally;
  }

 private:
  Process& any_process() { return *fabric_.processes[rng_.below(fabric_.processes.size())]; }
  uint64_t any_step() { return rng_.below(rng_.one_of({300U, 3000U})); }

  Rng rng_;
  Fabric fabric_{rng_};
  std::list<Flow> flows_;
};

}  // namespace

Tally run_direct_seed(uint64_t seed) {
  // After a violation its threads are in mid-step, and destroying it would not be safe.
  auto* scenario = new DirectScenario(seed);
  const Tally tally = scenario->run();
  delete scenario;
  return tally;
}

}  // namespace urnic::sim
