// The way out for packets while the link is down, or while faults are injected into it. All shards
// then send through this, under the adapter's lock.
#pragma once

#include "adapter/diagnostics/faults/lossy_port.hpp"
#include "adapter/transport/roce/wire_shard.hpp"

namespace urnic::roce {

class ImpairedLink final : Port {
 public:
  // What gets through leaves by `shard`.
  ImpairedLink(WireShard& shard, const faults::Plan& plan, uint64_t seed, core::Nic& nic)
      : shard_(shard),
        counters_(nic.counters),
        lossy_port_(plan, seed, *this, nic.scheduler, nic.counters) {}

  void take(const Batch& batch) { lossy_port_.send(batch); }
  void flush_at_exit() { lossy_port_.flush_at_exit(); }

  bool is_up = true;

 private:
  void send(const Batch& batch) override {
    is_up ? shard_.transmit({&batch, 1})
          : counters_.add(core::Counter::drops_port_down, batch.size());
  }
  size_t window_bytes() const override { return 0; }

  WireShard& shard_;
  core::Counters& counters_;
  faults::LossyPort lossy_port_;
};

}  // namespace urnic::roce
