// TX packet build: lays the packets of all QPs out in batches that one system call can send.
#pragma once

#include <vector>

#include "base/agenda.hpp"
#include "nic/queue_pair.hpp"
#include "roce/port.hpp"
#include "wire/packet.hpp"

namespace urnic::roce {

// What a socket buffer is charged for a packet beyond its bytes, at worst.
inline constexpr size_t packet_overhead_bytes = 1024;

// How much one QP sends before the next has its turn.
inline constexpr size_t turn_bytes = size_t{256} * 1024;

constexpr uint32_t packets_in(uint32_t length, uint32_t mtu) {
  return length <= mtu ? 1 : static_cast<uint32_t>(divide_up(length, mtu));
}

class Transmitter {
 public:
  Transmitter(base::Agenda& agenda, Port& port);

  Port& port() const { return port_; }

  // Starts a packet and returns the place of its payload. It counts once commit() is called.
  Bytes begin(const Path& path, const wire::Packet& packet, size_t payload_bytes);
  void commit();
  size_t latest_packet_bytes() const { return begun_bytes_; }
  void add(const Path& path, const wire::Packet& packet) {
    begin(path, packet, 0);
    commit();
  }

  // Adds packet `index` of a request, whose addressing `packet` has. Returns false, with the entry
  // marked as failed, if its payload could not be fetched.
  bool add_request(nic::QueuePair& qp, nic::SendEntry& entry, uint32_t index, const Path& path,
                   wire::Packet& packet);

  // Sends what has been added. Whoever runs the engines calls this before it lets go of them.
  void flush() {
    if (used_ != 0) send_batch();
  }

  // Keeps an ACK back for some microseconds, in case a reply can take it along and save both sides
  // a system call. Does so only while that has been paying off, and a reply can come that soon.
  void add_lazily(const Path& path, const wire::Packet& ack);
  void expect_quick_replies(bool expected) { replies_are_quick_ = expected; }
  void release_held_ack();

  // The QPs that have packets in flight share the port's window.
  void count_sender(int change) { senders_ += change; }
  size_t window_share_bytes() const {
    return port_.window_bytes() / static_cast<size_t>(std::max(senders_, 1));
  }

 private:
  struct HeldAck {
    Path path;
    wire::Packet packet;
  };

  bool batch_takes(const Path& path, Slot slot, size_t size) const;
  void send_batch();
  void forget_held_ack();

  Port& port_;
  std::vector<std::byte> staging_;
  Batch batch_;
  size_t used_ = 0;
  size_t count_ = 0;
  size_t begun_bytes_ = 0;
  int senders_ = 0;

  std::optional<HeldAck> held_;
  base::Timer hold_timer_;
  bool replies_are_quick_ = false;
  unsigned acks_before_next_hold_ = 0;
  unsigned penalty_ = 0;
};

}  // namespace urnic::roce
