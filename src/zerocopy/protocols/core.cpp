#include "zerocopy/protocols/core.hpp"

#include <sched.h>

#include <algorithm>

#include "zerocopy/transport/neighbour.hpp"

namespace urnic::zerocopy::detail {
namespace {

// A rank that polls on a shared core delays the very rank that it waits for. A launcher that binds
// each rank to one core has shared them out already.
Clock::duration spin_time_for(const Options& options, const Roster& roster) {
  const auto neighbours =
      std::ranges::count(roster.cards, roster.cards[roster.rank].host, &Card::host);
  cpu_set_t allowed;
  long cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  if (cores == 1) cores = std::thread::hardware_concurrency();
  return neighbours <= cores && cores > 1 ? options.spin_time : Clock::duration::zero();
}

}  // namespace

Core::Core(Options chosen, std::unique_ptr<Device> opened, Roster met)
    : options(std::move(chosen)),
      device(std::move(opened)),
      roster(std::move(met)),
      registry(*device, options),
      network(*device, roster, options, scheduler),
      driver(*device, network.switchboard(), scheduler, spin_time_for(options, roster)) {
  device->prepare(2 * roster.cards.size());
}

Status Core::prepare(Buffer& buffer, Rank peer, Mode mode) {
  if (!network.reaches(peer, mode)) return Status::unreachable;
  // A registration that is to last for one transfer ends with it, whether it was needed or not.
  Registry::pin_if_registered(buffer);
  return mode == Mode::network ? registry.pin(buffer) : Status::ok;
}

void Core::move(Rank peer, Mode mode, Direction direction, Buffer local, const Grant& grant,
                uint64_t offset, Done done) {
  const bool is_allowed = grant.allows(direction) &&
                          lies_within(offset, local.memory.size(), grant.size) &&
                          (mode != Mode::host || direction == Direction::get);
  const Status status = is_allowed ? prepare(local, peer, mode) : Status::denied;
  if (status != Status::ok || local.memory.empty()) {
    return scheduler.defer([status, done = std::move(done)] { done(status); });
  }
  if (mode == Mode::network) {
    return network.move(
        peer, {direction, local.memory, local.pin->mr->lkey, grant.address + offset, grant.key,
               [local, done = std::move(done)](Status ended) { done(ended); }});
  }
  scheduler.defer([=, this, local = std::move(local), done = std::move(done)] {
    done(mode == Mode::process
             ? Listing::copy(direction, grant.id, offset, local.memory)
             : fetch_from_process(roster.cards[peer], grant, offset, local.memory));
  });
}

}  // namespace urnic::zerocopy::detail
