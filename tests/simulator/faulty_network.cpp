#include "simulator/faulty_network.hpp"

#include "protocol/icrc.hpp"

namespace urnic::sim {

FaultyNetwork::FaultyNetwork(World& world, Rng& rng)
    : world_(world),
      rng_(rng),
      latency_(1us + rng.up_to(200us)),
      longest_delay_(rng.one_of<Duration>({100us, 2ms, 50ms})),
      loss_(rng.one_of({0.0, 0.002, 0.02, 0.1, 0.3})),
      duplication_(rng.one_of({0.0, 0.0, 0.02, 0.2})),
      lateness_(rng.one_of({0.0, 0.0, 0.02, 0.2})),
      corruption_(rng.one_of({0.0, 0.0, 0.02})),
      marking_(rng.one_of({0.0, 0.0, 0.05, 0.5})) {
  world.network = [this](Frame frame) { carry(std::move(frame)); };
}

void FaultyNetwork::partition(Duration length) {
  const Address& victim = world_.hosts[rng_.below(world_.hosts.size())].address;
  for (std::multiset<Address>* cut : {&cut_inbound_, &cut_outbound_}) {
    if (rng_.hits(0.3)) continue;
    world_.after(length, [cut, place = cut->insert(victim)] { cut->erase(place); });
  }
}

void FaultyNetwork::carry(Frame frame) {
  if (is_reliable_) return world_.deliver_after(latency_, std::move(frame));

  uint64_t& faults = faults_[frame.destination_qp()];
  if (cut_inbound_.contains(frame.flow.destination) || cut_outbound_.contains(frame.flow.source) ||
      rng_.hits(loss_)) {
    ++faults;
    return;
  }
  if (rng_.hits(marking_)) frame.flow.traffic_class |= ecn_marked;
  if (rng_.hits(duplication_)) deliver_late(frame);
  if (rng_.hits(lateness_)) return deliver_late(std::move(frame));
  if (rng_.hits(corruption_)) {
    ++faults;
    protocol::flip_bit(frame.flow, rng_.below(UINT32_MAX), frame.bytes);
  }
  world_.deliver_after(latency_, std::move(frame));
}

// A late packet counts as two faults: when it is missed, and when it arrives.
void FaultyNetwork::deliver_late(Frame frame) {
  const Duration delay = latency_ + rng_.up_to(longest_delay_);
  uint64_t& faults = ++faults_[frame.destination_qp()];
  world_.after(delay, [&faults] { ++faults; });
  world_.deliver_after(delay, std::move(frame));
}

}  // namespace urnic::sim
