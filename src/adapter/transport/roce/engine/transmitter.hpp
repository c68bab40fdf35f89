// Lays the packets of all QPs out in batches that one system call can send.
#pragma once

#include <vector>

#include "adapter/core/queue_pair.hpp"
#include "adapter/transport/roce/engine/adaptive_backoff.hpp"
#include "adapter/transport/roce/engine/port.hpp"
#include "base/scheduler.hpp"
#include "protocol/packet.hpp"

namespace urnic::roce {

// What a socket buffer is charged for a packet beyond its bytes, at worst.
inline constexpr size_t packet_overhead_bytes = 1024;

// How much one QP sends before the next QP's task runs: four full batches.
inline constexpr size_t budget_bytes = size_t{240} * 1024;

constexpr uint32_t packets_in(uint32_t length, uint32_t mtu) {
  return length <= mtu ? 1 : static_cast<uint32_t>(divide_up(length, mtu));
}

class Transmitter {
 public:
  Transmitter(base::Scheduler& scheduler, Port& port);

  Port& port() const { return port_; }

  // Starts a packet and returns the place of its payload. It counts once commit() is called.
  Bytes begin(const Path& path, const protocol::Packet& packet, size_t payload_bytes);
  void commit();
  size_t latest_packet_bytes() const { return begun_bytes_; }
  void add(const Path& path, const protocol::Packet& packet) {
    begin(path, packet, 0);
    commit();
  }

  // Adds packet `index` of a request, addressed as `packet` is. Returns false, with the WQE
  // marked as failed, if its payload could not be fetched.
  bool add_request(core::QueuePair& qp, core::SendWqe& wqe, uint32_t index, const Path& path,
                   protocol::Packet& packet);

  // Sends what has been added. It is called before the adapter's lock is released.
  void flush() {
    if (burst_.posts != 0) end_burst();
    if (used_ != 0) send_batch();
  }
  // In place of flush() after a post, if another flush() is sure to follow. Short requests in a
  // burst of posts then wait for each other.
  void flush_lazily() {
    if (used_ != 0 || burst_.bytes_seen != 0 || burst_.posts != 0) gather_or_flush();
  }

  // Delays an ACK for some microseconds, so that it can share a batch with a reply and save both
  // sides a system call. It does so only while replies have been coming that soon.
  void add_lazily(const Path& path, const protocol::Packet& ack);
  void expect_quick_replies(bool expected) { replies_are_quick_ = expected; }
  void release_held_ack();

  // Whether the peer has been replying with plain WRITEs, so that one is expected now. Returns true
  // once for each.
  bool take_write_is_due() { return std::exchange(write_is_due_, false); }
  void note_message(bool is_write_in_answer) {
    peer_answers_by_write_ = is_write_in_answer;
    write_is_due_ = false;
  }

  // The QPs that have packets in flight share the port's window.
  void count_sender(int change) { senders_ += change; }
  size_t window_share_bytes() const {
    return port_.window_bytes() / static_cast<size_t>(std::max(senders_, 1));
  }

 private:
  struct HeldAck {
    Path path;
    protocol::Packet packet;
  };

  // The posts since the last flush().
  struct Burst {
    unsigned posts = 0;
    bool gathers = false;
    size_t bytes_seen = 0;
    Time waiting_since = never;
  };

  bool batch_takes(const Path& path, Slot slot, size_t size) const;
  [[gnu::noinline]] void gather_or_flush();
  void send_batch();
  void end_burst();
  Batch write_held_ack(Bytes into) const;
  void forget_held_ack();

  base::Scheduler& scheduler_;
  Port& port_;
  std::vector<std::byte> staging_;
  Batch batch_;
  size_t used_ = 0;
  size_t count_ = 0;
  size_t begun_bytes_ = 0;
  int senders_ = 0;

  size_t deferrable_packets_ = 0;  // Packets in the batch that may be held back.
  Burst burst_;
  AdaptiveBackoff gather_backoff_;

  std::optional<HeldAck> held_;
  base::Timer hold_timer_;
  bool replies_are_quick_ = false;
  AdaptiveBackoff delayed_ack_backoff_;
  bool peer_answers_by_write_ = false;
  bool write_is_due_ = false;
};

}  // namespace urnic::roce
