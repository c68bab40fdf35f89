// Two adapters' RoCE engines, joined in memory and run in virtual time.
#pragma once

#include <gtest/gtest.h>

#include <map>

#include "adapter/transport/roce/engine/endpoint.hpp"

namespace urnic::roce {

// Returns the delay of each copy of a packet that arrives. No copy means that it is lost.
using Delays = std::function<std::vector<Duration>(const protocol::Packet&)>;

class RocePair {
 public:
  class Side final : Port, core::CompletionSink {
   public:
    Side(RocePair& pair, Slot slot);

    void connect(const Side& peer, ibv_qp_attr values);
    // The local bytes lie at `offset`.
    void post(const std::variant<Request, core::Bind, core::Invalidate>& work, uint64_t offset = 0,
              uint64_t id = 0);
    void receive(uint64_t offset, uint32_t length, uint64_t id = 0);
    std::vector<ibv_wc> take_completions();
    // A request for this side's memory.
    Request request(Operation operation, uint64_t offset, uint32_t length) const;

    std::vector<std::byte> memory;
    base::Mapping statistics{sizeof(core::Statistics)};
    base::Mapping key_rows{sizeof(core::KeyEntry) * core::key_rows};
    core::KeyTable keys{&key_rows.as<core::KeyEntry>(), [](Key) {}};
    Key key;
    core::Nic nic;
    core::CompletionQueue cq;
    Transmitter transmitter;
    core::QueuePair qp;

   private:
    void send(const Batch& batch) override { pair_.carry(batch); }
    size_t window_bytes() const override { return 100'000; }
    void raise(ibv_event_type /*event*/) override {}
    void notify() override {}

    RocePair& pair_;
  };

  explicit RocePair(const ibv_qp_attr& values = usual_attributes());
  ~RocePair() {
    delays = [](const protocol::Packet&) { return std::vector<Duration>{}; };
  }

  static ibv_qp_attr usual_attributes();
  // Drops the next packet that has this opcode's name, after letting `skipped` of them pass.
  void drop_next(std::string_view opcode, int skipped = 0);
  // Runs until nothing is left to do, or the time is up.
  void run(Duration limit = 1h);
  // The packets sent so far with this opcode's name.
  std::vector<protocol::Packet> sent(std::string_view opcode) const;

  Time now{1s};
  base::Scheduler scheduler{[this] { return now; }};
  Delays delays = [](const protocol::Packet&) { return std::vector<Duration>{1us}; };
  std::vector<protocol::Packet> log;
  std::vector<size_t> batch_sizes;  // In packets.
  std::multimap<Time, std::vector<std::byte>> in_flight;
  Side a{*this, Slot{1}};
  Side b{*this, Slot{2}};

 private:
  void carry(const Batch& batch);
};

}  // namespace urnic::roce
