#include "adapter/diagnostics/faults/lossy_port.hpp"

#include <algorithm>

#include "adapter/diagnostics/faults/rng.hpp"
#include "adapter/diagnostics/trace/trace.hpp"

namespace urnic::faults {
namespace {

using core::Counter;

// A reordered packet is delayed long enough for the next packets to overtake it.
constexpr Duration reorder_delay = 100us;
// Like a real link's buffer, the delay queue drops packets when it is full.
constexpr size_t max_delayed_bytes = 64 << 20;

}  // namespace

LossyPort::LossyPort(const Plan& plan, uint64_t seed, roce::Port& inner, base::Scheduler& scheduler,
                     core::Counters& counters)
    : plan_(plan),
      seed_(Rng(seed).next()),
      inner_(inner),
      scheduler_(scheduler),
      counters_(counters),
      timer_(scheduler, [this] { release_until(scheduler_.now()); }) {}

LossyPort::Faults LossyPort::draw_faults(ConstBytes packet) {
  const uint8_t opcode = raw(packet.front());
  const uint64_t nth = ++sent_by_opcode_[opcode];
  const auto matches = [&](const PacketDrop& drop) {
    return drop.opcode == opcode && drop.nth == nth;
  };
  Rng rng(seed_ ^ Rng(nth << 8 | opcode).next());
  if (rng.hits(plan_.loss) || std::ranges::any_of(plan_.drops, matches)) return {.lost = true};
  Faults faults{false, rng.hits(plan_.reorder), rng.hits(plan_.duplicate), rng.hits(plan_.ecn)};
  if (rng.hits(plan_.corrupt)) faults.damaged_bit = static_cast<uint32_t>(rng.next());
  return faults;
}

// Intact packets stay in batches, or a rare fault would slow down all traffic.
void LossyPort::send(const roce::Batch& batch) {
  const auto part = [&](size_t first, size_t end) {
    roce::Batch run = batch;
    run.packets = {batch[first].begin(), batch[end - 1].end()};
    run.folded = 0;
    return run;
  };
  size_t first_intact = 0;
  for (size_t index = 0; index < batch.size(); ++index) {
    const Faults faults = draw_faults(batch[index]);
    if (faults == Faults{}) continue;
    if (first_intact != index) send_after(part(first_intact, index), plan_.delay);
    apply(faults, part(index, index + 1));
    first_intact = index + 1;
  }
  if (first_intact != batch.size()) send_after(part(first_intact, batch.size()), plan_.delay);
}

void LossyPort::apply(const Faults& faults, roce::Batch packet) {
  const auto note = [&](bool happens, Counter counter, std::string_view kind) {
    if (!happens) return;
    counters_.add(counter);
    trace::fault(kind, packet.path.destination, packet.packets);
  };
  note(faults.lost, Counter::faults_lost, "drop");
  note(faults.reordered, Counter::faults_reordered, "reorder");
  note(faults.duplicated, Counter::faults_duplicated, "duplicate");
  note(faults.marked, Counter::faults_marked, "ecn");
  note(faults.damaged_bit.has_value(), Counter::faults_corrupted, "corrupt");
  if (faults.lost) return;

  const Duration delay = plan_.delay + (faults.reordered ? reorder_delay : 0ns);
  packet.marked = faults.marked;
  if (faults.duplicated) send_after(packet, delay);
  packet.damaged_bit = faults.damaged_bit;
  send_after(packet, delay);
}

void LossyPort::send_after(const roce::Batch& batch, Duration delay) {
  if (delay == 0ns) return inner_.send(batch);
  if (delayed_bytes_ > max_delayed_bytes) return counters_.add(Counter::faults_lost, batch.size());
  delayed_.insert(
      {scheduler_.now() + delay, {batch, {batch.packets.begin(), batch.packets.end()}}});
  delayed_bytes_ += batch.packets.size();
  timer_.start_at(delayed_.begin()->first);
}

void LossyPort::release_until(Time time) {
  for (; !delayed_.empty() && delayed_.begin()->first <= time; delayed_.erase(delayed_.begin())) {
    DelayedBatch& delayed = delayed_.begin()->second;
    delayed.batch.packets = delayed.bytes;
    assert(delayed_bytes_ >= delayed.bytes.size());
    delayed_bytes_ -= delayed.bytes.size();
    inner_.send(delayed.batch);
  }
  if (!delayed_.empty()) timer_.start_at(delayed_.begin()->first);
}

}  // namespace urnic::faults
