#include "simulator/direct/process.hpp"

#include "adapter/transport/path_selector.hpp"

namespace urnic::sim {

using direct::CopyResult;
using direct::Direction;

ProcessParts::ProcessParts(Fabric& fabric, Slot slot)
    : fabric(fabric),
      keys(
          state.keys.data(), [this](Key key) { on_key_withdrawn(key); }, slot),
      nic(scheduler, state.statistics, keys, slot, 0) {
  state.wire_only = fabric.wire_only;
  transmitter.expect_quick_replies(true);
}

const fabric::PeerStatePtr& ProcessParts::local_peer(Slot slot) {
  static const fabric::PeerStatePtr none;
  return fabric.in(slot).is_dead() ? none : fabric.in(slot).state_view;
}

const fabric::SharedState* ProcessParts::latest_state(Slot slot) { return &fabric.in(slot).state; }

std::unique_ptr<core::QpTransport> ProcessParts::create_qp_transport(
    core::QueuePair& qp, std::function<bool()> peer_is_listening) {
  return std::make_unique<roce::Endpoint>(qp, transmitter, std::move(peer_is_listening));
}

void ProcessParts::send(const roce::Batch& batch) {
  is_idle_ = false;
  fabric.machine.fence();
  for (size_t index = 0; index < batch.size() && !fabric.is_ending; ++index) {
    fabric.in(batch.slot).packets.emplace_back(batch[index].begin(), batch[index].end());
  }
}

bool ProcessParts::receive(bool /*thorough*/) {
  const auto arrived = std::exchange(packets, {});
  is_idle_ = arrived.empty() && !fabric.wire_only;
  for (const std::vector<std::byte>& bytes : arrived) {
    protocol::Packet packet;
    protocol::parse(bytes, packet);
    core::QueuePair& qp = *nic.find(packet.destination);
    static_cast<roce::Endpoint&>(transport::PathSelector::of(qp).wire())
        .receive(packet, {qp.path().destination});
  }
  return !arrived.empty();
}

// All processes share one address space, so cross-memory attach is a plain copy.
class Process::Peer final : public direct::PeerProcess {
 public:
  Peer(Process& own, Process& other, const base::Descriptor& channel,
       std::shared_ptr<Socket> socket, size_t side)
      : PeerProcess(channel, other.state_view, &own == &other),
        own_(own),
        other_(other),
        socket_(std::move(socket)),
        side_(side),
        siblings_(own.peers_) {
    siblings_->push_back(this);
  }
  ~Peer() override {
    // No store may be left for memory that is about to be unmapped.
    Machine::commit_stores(own_.threads, never);
    siblings_->remove(this);
  }

  bool is_readable() const { return !has_closed && ((*socket_)[side_] != 0 || other_.is_dead()); }
  void read_socket() {
    unsigned& doorbells = (*socket_)[side_];
    doorbells != 0 ? void(--doorbells) : void(has_closed = true);
  }

 private:
  void send_doorbell() override {
    machine().fence();
    ++(*socket_)[1 - side_];
  }

  // The copy takes time, and can be stopped between its pieces.
  CopyResult copy(Direction direction, std::span<const iovec> local,
                  std::span<const iovec> remote) override {
    machine().fence();
    forbids_copies = own_.fabric.forbids_attach || other_.is_dead();
    if (forbids_copies) return CopyResult::forbidden;
    const bool writes = direction == Direction::write;
    const core::Segments from = joined(writes ? local : remote);
    const core::Segments to = joined(writes ? remote : local);
    const size_t piece = divide_up(from.size(), 3);
    for (size_t offset = 0; offset < from.size(); offset += piece) {
      machine().sleep_for(own_.fabric.rng.up_to(30us));
      machine().step();
      core::dma::copy(from.slice(offset, piece), to.slice(offset, piece));
    }
    return CopyResult::copied;
  }

  std::byte* map(const fabric::Backing& /*backing*/, uint64_t address) override {
    machine().step();
    return pointer_at(address);
  }

  bool open_event(uint32_t channel, int /*descriptor*/) override {
    event_channel_ = channel;
    return !own_.fabric.forbids_attach;
  }
  void post_event() override {
    machine().fence();
    ++other_.event_counts.at(event_channel_);
    machine().step();
  }

  void wait(const std::function<bool()>& is_done, std::optional<Duration> limit) override {
    const Time end = limit ? machine().now() + *limit : never;
    for (Duration pause = 100ns; !is_done() && !other_.is_dead() && machine().now() < end;
         pause = std::min<Duration>(2 * pause, 500us)) {
      machine().sleep_for(pause);
    }
  }

  static core::Segments joined(std::span<const iovec> pieces) {
    core::Segments all;
    for (const iovec& piece : pieces) all.add(address_of(piece.iov_base), piece.iov_len);
    return all;
  }
  Machine& machine() const { return own_.fabric.machine; }

  Process& own_;
  Process& other_;
  std::shared_ptr<Socket> socket_;
  size_t side_;
  uint32_t event_channel_ = 0;
  std::shared_ptr<std::list<Peer*>> siblings_;
};

Process::Process(Fabric& fabric, Slot slot)
    : ProcessParts(fabric, slot), ChannelSet(nic, state), Progress(nic, *this, *this) {
  on_key_withdrawn = [this](Key key) { wait_for_copies({.key = key}); };
  state.init_liveness();
  state.mark_alive();
  fabric.machine.spawn(threads, [this] { run(); });
}

Process::~Process() {
  if (!is_dead_) state.mark_exited();
}

void Process::attach_transport(core::QueuePair& qp) {
  qp.attach(std::make_unique<transport::PathSelector>(qp, *this, *this, state, *this));
}

void Process::stop_for(Duration duration) {
  threads.stopped_until = std::max(threads.stopped_until, fabric.machine.now() + duration);
}

void Process::kill() {
  threads.stopped_until = never;
  if (!std::exchange(is_dead_, true)) state.mark_exited();
}

void Process::shut_down() {
  threads.stopped_until = {};
  stopping_ = true;
  ++wake_ups_;
}

std::unique_ptr<direct::PeerProcess> Process::connect(Slot slot,
                                                      const fabric::PeerStatePtr& /*peer_state*/,
                                                      const Hello& hello) {
  fabric.machine.fence();
  Process& other = fabric.in(slot);
  if (other.is_dead()) return nullptr;
  const base::Descriptor memory =
      base::create_shared_memory("channel", sizeof(direct::ChannelMemory));
  const auto socket = std::make_shared<Socket>();
  other.backlog_.push_back({hello, std::make_unique<Peer>(other, *this, memory, socket, 1)});
  fabric.machine.step();
  return std::make_unique<Peer>(*this, other, memory, socket, 0);
}

void Process::accept_pending() {
  for (Connecting& each : std::exchange(backlog_, {}))
    add_inbound(each.hello, std::move(each.peer));
}

void Process::lock() {
  for (uint8_t index = 0; index < core::shard_count; ++index) lock_shard(index);
}

bool Process::try_lock() {
  fabric.machine.fence();
  if (locked_.any()) return false;
  locked_.set();
  return true;
}

void Process::unlock() {
  locked_.reset();
  fabric.machine.step();
}

void Process::lock_shard(uint8_t index) {
  if (index == 0 || !locked_[0]) fabric.machine.fence();
  while (locked_[index]) fabric.machine.sleep_until(never, [&] { return !locked_[index]; });
  locked_[index] = true;
}

bool Process::try_lock_shard(uint8_t index) {
  fabric.machine.fence();
  if (locked_[index]) return false;
  locked_[index] = true;
  return true;
}

void Process::unlock_shard(uint8_t index) {
  locked_[index] = false;
  fabric.machine.step();
}

bool Process::poller_is_ready() const {
  return !backlog_.empty() || std::ranges::any_of(*peers_, &Peer::is_readable);
}

Process::WakeCause Process::sleep(const Sleep& plan, const std::array<int, 2>& /*sockets*/) {
  constexpr Duration system_call_time = 4us;
  fabric.machine.sleep_for(system_call_time);
  fabric.machine.sleep_until(plan.until, [&] {
    return poller_is_ready() || wake_ups_ != 0 || (plan.watches_sockets && !packets.empty());
  });
  const bool was_woken = wake_ups_ != 0;
  if (was_woken) --wake_ups_;
  if (poller_is_ready()) return WakeCause::poller;
  return plan.watches_sockets || was_woken ? WakeCause::other : WakeCause::tick;
}

void Process::wake() {
  fabric.machine.fence();
  ++wake_ups_;
}

void Process::dispatch() {
  fabric.machine.fence();
  accept_pending();
  for (Peer* peer : *peers_) {
    if (peer->is_readable()) peer->read_socket();
  }
}

}  // namespace urnic::sim
