// Collects the packets of a shard's QPs, and decides when to send them.
#pragma once

#include <map>

#include "adapter/core/post_gatherer.hpp"
#include "adapter/core/queue_pair.hpp"
#include "adapter/transport/roce/engine/batch_builder.hpp"
#include "adapter/transport/roce/engine/peer_window.hpp"
#include "base/scheduler.hpp"
#include "protocol/packet.hpp"

namespace urnic::roce {

// What a socket buffer is charged for a packet beyond its bytes, at worst.
inline constexpr size_t packet_overhead_bytes = 1024;

// How much one QP sends before the next QP's task runs: four full batches.
inline size_t budget_packets(const core::QueuePair& qp) {
  return size_t{240} * 1024 >> std::countr_zero(qp.mtu());
}

constexpr uint32_t packets_in(uint32_t length, uint32_t mtu) {
  return length <= mtu ? 1 : static_cast<uint32_t>(divide_up(length, mtu));
}

class Transmitter {
 public:
  Transmitter(base::Scheduler& scheduler, Port& port);

  Port& port() const { return port_; }
  // Of the reliable engines' tasks and timers.
  base::Scheduler& scheduler() const { return scheduler_; }

  // While one exists, the thread holds only the shard's lock. The engines then stop before a
  // failure, an event or local work, and leave it to the general path.
  class ShortScope {
   public:
    explicit ShortScope(Transmitter& transmitter) : transmitter_(transmitter) {
      transmitter.is_short_ = true;
      transmitter.has_declined_ = false;
    }
    ShortScope(const ShortScope&) = delete;
    ~ShortScope() { transmitter_.is_short_ = false; }

    bool has_declined() const { return transmitter_.has_declined_; }

   private:
    Transmitter& transmitter_;
  };
  bool is_short() const { return is_short_; }
  // `task` runs again, on the general path.
  void decline(base::Task& task) {
    has_declined_ = true;
    task.schedule();
  }
  // The owner sets it while a tick is sure to flush, and to run the scheduler.
  bool allows_short_path = false;

  // Starts a packet and returns the place of its payload. It counts once commit() is called.
  Bytes begin(const Path& path, const protocol::Packet& packet, size_t payload_bytes);
  // Copies a whole MTU of payload and works out its part of the ICRC in one pass, where the CPU
  // can.
  bool copy_and_fold(Bytes payload, const std::byte* from);
  void commit();
  // The same for a reliable request, which may wait for others. An unreliable one completes at once
  // and its program may then exit.
  void commit_request() {
    commit();
    deferrable_bytes_ += begun_bytes_;
  }
  size_t latest_packet_bytes() const { return begun_bytes_; }
  void add(const Path& path, const protocol::Packet& packet) {
    begin(path, packet, 0);
    commit();
  }

  // Adds packet `index` of a request, addressed as `packet` is. Returns false, with the WQE marked
  // as failed, if its payload could not be fetched.
  bool add_request(core::QueuePair& qp, core::SendWqe& wqe, uint32_t index, const Path& path,
                   protocol::Packet& packet);

  // Sends what has been added. It is called before the adapter's lock is released.
  void flush() {
    if (gatherer_.in_burst()) gatherer_.end_burst();
    if (!batches_.empty()) send_batches();
  }
  // In place of flush() after a post, if another flush() is sure to follow. The requests of a
  // burst of posts then wait for each other.
  void flush_lazily() {
    if (!batches_.empty() || gatherer_.in_burst()) gather_or_flush();
  }
  // By when a flush should come or a timer run, if the shard's own threads have stopped calling.
  Time due() const { return due_.load(std::memory_order_relaxed); }
  void publish_due();

  // Delays an ACK for some microseconds, so that it can share a batch with a reply and save both
  // sides a system call. It does so only while replies have been coming that soon.
  void add_lazily(const Path& path, const protocol::Packet& ack);
  void expect_quick_replies(bool expected) { replies_are_quick_ = expected; }
  bool holds_ack() const { return held_.has_value(); }
  void release_held_ack();

  bool expects_write() const { return write_is_due_; }
  // Whether the peer has been replying with plain WRITEs, so that one is expected now. Returns true
  // once for each.
  bool take_write_is_due() { return std::exchange(write_is_due_, false); }
  void note_message(bool is_write_in_answer) {
    peer_answers_by_write_ = is_write_in_answer;
    write_is_due_ = false;
  }

  std::shared_ptr<PeerWindow> window_to(const Path& path, Slot slot);
  // The QPs that have packets in flight share the port's window.
  void count_sender(int change) { senders_ += change; }
  uint32_t senders() const { return static_cast<uint32_t>(std::max(senders_, 1)); }

 private:
  struct HeldAck {
    Path path;
    protocol::Packet packet;
  };

  [[gnu::noinline]] void gather_or_flush();
  [[gnu::noinline]] void start_batch(const Path& path, Slot slot, size_t size);
  [[gnu::noinline]] void send_batches();
  Batch write_held_ack(Bytes into) const;
  void forget_held_ack();

  base::Scheduler& scheduler_;
  Port& port_;
  BatchBuilder batches_;
  size_t begun_bytes_ = 0;
  bool is_folded_ = false;
  int senders_ = 0;
  std::map<std::pair<Address, Slot>, std::weak_ptr<PeerWindow>> windows_;
  bool is_short_ = false;
  bool has_declined_ = false;

  size_t deferrable_bytes_ = 0;  // Those of the packets that may be held back.
  size_t bytes_seen_ = 0;        // By the last flush_lazily().
  core::PostGatherer gatherer_;

  std::optional<HeldAck> held_;
  base::Timer hold_timer_;
  bool replies_are_quick_ = false;
  core::AdaptiveBackoff delayed_ack_backoff_;
  bool peer_answers_by_write_ = false;
  bool write_is_due_ = false;
  alignas(false_sharing_bytes) std::atomic<Time> due_ = never;  // Other shards read it.
};

}  // namespace urnic::roce
