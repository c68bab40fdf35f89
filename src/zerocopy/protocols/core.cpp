#include "zerocopy/protocols/core.hpp"

#include <sched.h>

#include <algorithm>

#include "zerocopy/transport/local_peer.hpp"

namespace urnic::zerocopy::detail {
namespace {

// A rank that spins on a shared core delays the rank that it waits for. An affinity of one core
// means that the launcher has bound each rank, so the host's cores are counted instead.
bool is_oversubscribed(const Membership& membership) {
  const Job& job = membership.job;
  const auto local_ranks = std::ranges::count(*job.ranks, membership.own.host, &RankInfo::host) +
                           (job.is_client() ? 1 : 0);
  cpu_set_t allowed;
  long cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  if (cores == 1) cores = std::thread::hardware_concurrency();
  return local_ranks > cores || cores == 1;
}

}  // namespace

Core::Core(Options chosen, Membership joined)
    : options(std::move(chosen)),
      membership(std::move(joined)),
      registry(membership.adapters, options),
      network(membership, options, scheduler),
      progress(membership.adapters, network, scheduler, options.spin_time,
               is_oversubscribed(membership)) {}

Status Core::prepare(Buffer& buffer, Rank peer, Mode mode) {
  if (!network.reaches(peer, mode))
    return network.has_failed(peer) ? Status::peer_failed : Status::unreachable;
  // Retention::release deregisters after one transfer, even if that transfer did not need the MR.
  Registry::pin_if_registered(buffer);
  return mode == Mode::network ? registry.pin(buffer) : Status::ok;
}

void Core::transfer(Rank peer, Mode mode, Direction direction, Buffer local, const Grant& grant,
                    Extents extents, Done done) {
  const auto fits = [&](const Extent& extent) {
    return lies_within(extent.local, extent.size, local.memory.size()) &&
           lies_within(extent.remote, extent.size, grant.size);
  };
  const bool is_allowed = grant.allows(direction) && std::ranges::all_of(extents, fits) &&
                          (mode != Mode::host || direction == Direction::get);
  std::erase_if(extents, [](const Extent& extent) { return extent.size == 0; });
  // A transfer of no bytes needs no registration.
  if (extents.empty()) local.memory = {};
  const Status status = is_allowed ? prepare(local, peer, mode) : Status::denied;
  if (status != Status::ok || extents.empty()) {
    return scheduler.defer([status, done = std::move(done)] { done(status); });
  }
  if (mode == Mode::network) {
    return network.transfer(
        peer, {direction, local.memory.data(), local.pin->mrs.lkeys, grant.address, grant.rkeys,
               std::move(extents), [local, done = std::move(done)](Status ended) { done(ended); }});
  }
  scheduler.defer([=, info = network.info(peer), local = std::move(local),
                   extents = std::move(extents), done = std::move(done)] {
    done(mode == Mode::process ? LocalExposure::copy(direction, grant.id, local.memory, extents)
                               : fetch_from_process(*info, grant, local.memory, extents));
  });
}

}  // namespace urnic::zerocopy::detail
