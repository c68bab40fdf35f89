#include "zerocopy/protocols/core.hpp"

#include <sched.h>

#include <algorithm>

#include "zerocopy/transport/local_peer.hpp"

namespace urnic::zerocopy::detail {
namespace {

// A rank that spins on a shared core delays the rank that it waits for. An affinity of one core
// means that the launcher has bound each rank, so the host's cores are counted instead.
Clock::duration spin_time_for(const Options& options, const Job& job) {
  const auto local_ranks = std::ranges::count(job.ranks, job.ranks[job.self].host, &RankInfo::host);
  cpu_set_t allowed;
  long cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  if (cores == 1) cores = std::thread::hardware_concurrency();
  return local_ranks <= cores && cores > 1 ? options.spin_time : Clock::duration::zero();
}

}  // namespace

Core::Core(Options chosen, std::unique_ptr<Device> opened, Job joined)
    : options(std::move(chosen)),
      device(std::move(opened)),
      job(std::move(joined)),
      registry(*device, options),
      network(*device, job, options, scheduler),
      progress(*device, network.connections(), scheduler, spin_time_for(options, job)) {
  device->prepare(2 * job.ranks.size());
}

Status Core::prepare(Buffer& buffer, Rank peer, Mode mode) {
  if (!network.reaches(peer, mode)) return Status::unreachable;
  // Retention::release deregisters after one transfer, even if that transfer did not need the MR.
  Registry::pin_if_registered(buffer);
  return mode == Mode::network ? registry.pin(buffer) : Status::ok;
}

void Core::transfer(Rank peer, Mode mode, Direction direction, Buffer local, const Grant& grant,
                    uint64_t offset, Done done) {
  const bool is_allowed = grant.allows(direction) &&
                          lies_within(offset, local.memory.size(), grant.size) &&
                          (mode != Mode::host || direction == Direction::get);
  const Status status = is_allowed ? prepare(local, peer, mode) : Status::denied;
  if (status != Status::ok || local.memory.empty()) {
    return scheduler.defer([status, done = std::move(done)] { done(status); });
  }
  if (mode == Mode::network) {
    return network.transfer(
        peer, {direction, local.memory, local.pin->mr->lkey, grant.address + offset, grant.rkey,
               [local, done = std::move(done)](Status ended) { done(ended); }});
  }
  scheduler.defer([=, this, local = std::move(local), done = std::move(done)] {
    done(mode == Mode::process ? LocalExposure::copy(direction, grant.id, offset, local.memory)
                               : fetch_from_process(job.ranks[peer], grant, offset, local.memory));
  });
}

}  // namespace urnic::zerocopy::detail
