#include "adapter/diagnostics/faults/lossy_port.hpp"

#include <algorithm>

#include "adapter/diagnostics/faults/rng.hpp"
#include "adapter/diagnostics/trace/trace.hpp"

namespace urnic::faults {
namespace {

using core::Counter;

// Long enough for the next packets to overtake.
constexpr Duration reorder_delay = 100us;
// Like a real link, a delayed one loses what it has no room for.
constexpr size_t max_held_bytes = 64 << 20;

}  // namespace

LossyPort::LossyPort(const Plan& plan, uint64_t seed, roce::Port& inner, base::Scheduler& scheduler,
                     core::Counters& counters)
    : plan_(plan),
      seed_(Rng(seed).next()),
      inner_(inner),
      scheduler_(scheduler),
      counters_(counters),
      timer_(scheduler, [this] { release_until(scheduler_.now()); }) {}

LossyPort::Fate LossyPort::draw_fate(ConstBytes packet) {
  const uint8_t opcode = raw(packet.front());
  const uint64_t nth = ++sent_by_opcode_[opcode];
  const auto is_aimed_here = [&](const PacketDrop& drop) {
    return drop.opcode == opcode && drop.nth == nth;
  };
  Rng rng(seed_ ^ Rng(nth << 8 | opcode).next());
  if (rng.hits(plan_.loss) || std::ranges::any_of(plan_.drops, is_aimed_here))
    return {.lost = true};
  Fate fate{false, rng.hits(plan_.reorder), rng.hits(plan_.duplicate), rng.hits(plan_.ecn)};
  if (rng.hits(plan_.corrupt)) fate.damaged_bit = static_cast<uint32_t>(rng.next());
  return fate;
}

// Unharmed packets stay in batches, or faults would cost far more than the packets that they hit.
void LossyPort::send(const roce::Batch& batch) {
  const auto part = [&](size_t first, size_t end) {
    roce::Batch run = batch;
    run.packets = {batch[first].begin(), batch[end - 1].end()};
    return run;
  };
  size_t first_unharmed = 0;
  for (size_t index = 0; index < batch.size(); ++index) {
    const Fate fate = draw_fate(batch[index]);
    if (fate == Fate{}) continue;
    if (first_unharmed != index) pass_on(part(first_unharmed, index), plan_.delay);
    inflict(fate, part(index, index + 1));
    first_unharmed = index + 1;
  }
  if (first_unharmed != batch.size()) pass_on(part(first_unharmed, batch.size()), plan_.delay);
}

void LossyPort::inflict(const Fate& fate, roce::Batch packet) {
  const auto note = [&](bool happens, Counter counter, std::string_view kind) {
    if (!happens) return;
    counters_.add(counter);
    trace::fault(kind, packet.path.destination, packet.packets);
  };
  note(fate.lost, Counter::faults_lost, "drop");
  note(fate.reordered, Counter::faults_reordered, "reorder");
  note(fate.duplicated, Counter::faults_duplicated, "duplicate");
  note(fate.marked, Counter::faults_marked, "ecn");
  note(fate.damaged_bit.has_value(), Counter::faults_corrupted, "corrupt");
  if (fate.lost) return;

  const Duration delay = plan_.delay + (fate.reordered ? reorder_delay : 0ns);
  packet.marked = fate.marked;
  if (fate.duplicated) pass_on(packet, delay);
  packet.damaged_bit = fate.damaged_bit;
  pass_on(packet, delay);
}

void LossyPort::pass_on(const roce::Batch& batch, Duration delay) {
  if (delay == 0ns) return inner_.send(batch);
  if (held_bytes_ > max_held_bytes) return counters_.add(Counter::faults_lost, batch.size());
  held_.insert({scheduler_.now() + delay, {batch, {batch.packets.begin(), batch.packets.end()}}});
  held_bytes_ += batch.packets.size();
  timer_.start_at(held_.begin()->first);
}

void LossyPort::release_until(Time time) {
  for (; !held_.empty() && held_.begin()->first <= time; held_.erase(held_.begin())) {
    Parcel& parcel = held_.begin()->second;
    parcel.batch.packets = parcel.bytes;
    assert(held_bytes_ >= parcel.bytes.size());
    held_bytes_ -= parcel.bytes.size();
    inner_.send(parcel.batch);
  }
  if (!held_.empty()) timer_.start_at(held_.begin()->first);
}

}  // namespace urnic::faults
