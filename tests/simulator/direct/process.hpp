// A process on the simulated machine. It runs the shipping core, path selector, direct engine, RoCE
// engine and progress engine; only what the kernel provides is replaced.
#pragma once

#include "adapter/runtime/engine/progress.hpp"
#include "simulator/direct/machine.hpp"

namespace urnic::sim {

class Process;

struct Fabric {
  Rng& rng;
  Machine machine{rng};
  bool wire_only = false;
  bool forbids_attach = false;
  bool is_ending = false;  // The verdict is in, and every thread is to return.
  std::vector<std::unique_ptr<Process>> processes{};

  Process& in(Slot slot) const { return *processes.at(raw(slot) - 1U); }
};

// What the progress engine is built on, which must therefore be constructed first.
class ProcessParts : public fabric::LocalPeers, public transport::Wire, roce::Port {
 public:
  ProcessParts(Fabric& fabric, Slot slot);

  Fabric& fabric;
  ThreadGroup threads;
  base::Descriptor state_file = base::create_shared_memory("state", sizeof(fabric::SharedState));
  base::Mapping state_memory{state_file, sizeof(fabric::SharedState),
                             base::Mapping::Access::read_write};
  fabric::SharedState& state = state_memory.as<fabric::SharedState>();
  fabric::PeerStatePtr state_view = std::make_shared<fabric::PeerState>(state_file);
  base::Scheduler scheduler{[this] { return fabric.machine.now(); }};
  std::function<void(Key)> on_key_withdrawn;
  core::KeyTable keys;
  core::Nic nic;
  roce::Transmitter transmitter{scheduler, *this};
  std::deque<std::vector<std::byte>> packets;  // Its UDP socket, which loses nothing.

 private:
  const fabric::PeerStatePtr& local_peer(Slot slot) override;
  const fabric::SharedState* latest_state(Slot slot) override;

  std::unique_ptr<core::QpTransport> create_qp_transport(
      core::QueuePair& qp, std::function<bool()> peer_is_listening) override;
  bool receive(bool thorough) override;
  void flush() override { transmitter.flush(); }
  void flush_lazily() override { transmitter.flush_lazily(); }
  bool take_write_is_due() override { return transmitter.take_write_is_due(); }
  std::array<int, 2> descriptors() const override { return {-1, -1}; }

  void send(const roce::Batch& batch) override;
  size_t window_bytes() const override { return 1 << 20; }
};

class Process final : public ProcessParts, public direct::ChannelSet, public runtime::Progress {
 public:
  Process(Fabric& fabric, Slot slot);
  ~Process() override;

  // Runs `body` as a verb does, under the adapter's lock.
  template <typename Body>
  void call(Body body) {
    lock();
    body();
    unlock();
  }
  // Runs `body` under the lock of one shard, and returns its result. Shard 0 declines everything.
  template <typename Body>
  bool call_short(const core::Shard& shard, Body body) {
    if (shard.index == 0) return false;
    lock_shard(shard.index);
    const bool result = body();
    unlock_shard(shard.index);
    return result;
  }
  void attach_transport(core::QueuePair& qp);

  // The counts of its completion channels, by their numbers.
  std::deque<unsigned> event_counts{0};

  // These take effect wherever the threads happen to be.
  void stop_for(Duration duration);
  void kill();
  bool is_dead() const { return is_dead_; }
  // Lets all its threads run to their end, even after a kill, so that nothing leaks.
  void shut_down();

 private:
  class Peer;

  // A channel's socket: how many doorbells wait for the requester, and for the responder.
  using Socket = std::array<unsigned, 2>;

  struct Connecting {
    Hello hello;
    std::unique_ptr<direct::PeerProcess> peer;
  };

  std::unique_ptr<direct::PeerProcess> connect(Slot slot, const fabric::PeerStatePtr& peer_state,
                                               const Hello& hello) override;
  void accept_pending() override;

  void lock() override;
  bool try_lock() override;
  void unlock() override;
  void lock_shard(uint8_t index);
  bool try_lock_shard(uint8_t index) override;
  void unlock_shard(uint8_t index) override;
  WakeCause sleep(const Sleep& plan, const std::array<int, 2>& sockets) override;
  void wake() override;
  void dispatch() override;
  bool poller_is_ready() const;

  std::bitset<core::shard_count> locked_;  // The adapter's lock is all of them.
  bool is_dead_ = false;
  unsigned wake_ups_ = 0;
  std::vector<Connecting> backlog_;
  // Shared with each Peer, since the channels that own those outlive this class's members.
  std::shared_ptr<std::list<Peer*>> peers_ = std::make_shared<std::list<Peer*>>();
};

}  // namespace urnic::sim
