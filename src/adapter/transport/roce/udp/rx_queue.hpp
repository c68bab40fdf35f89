// A process's receiving sockets, and the batches that one shard has read for another.
//
// A thread with a shard's lock reads a batch under the queue's own lock, and works on it without.
// So threads check and place packets side by side, and each QP's packets keep their order.
#pragma once

#include <list>
#include <thread>

#include "adapter/core/shard.hpp"
#include "adapter/transport/roce/udp/receiver.hpp"
#include "base/lock.hpp"
#include "base/poller.hpp"

namespace urnic::udp {

class RxQueue {
  struct Entry {
    ReceivedBatch batch;
    uint64_t number = 0;  // In the order of reading.
    uint8_t shard = 0;    // Shard 0 stands for the general path.
  };

 public:
  // One shard's side of the queue.
  class Reader {
   public:
    explicit Reader(uint8_t shard) : shard_(shard) {}

    ReceivedBatch& batch() { return held_.front().batch; }
    // A response is likely, so the socket no longer counts as idle.
    void note_send(Family family) { has_sent_[family] = true; }

   private:
    friend class RxQueue;

    uint8_t shard_;
    std::list<Entry> held_;
    core::PerFamily<bool> has_sent_{};
  };

  // Returns the shard of the QP that a packet is for, or 0.
  using FindShard = std::function<uint8_t(ConstBytes packet)>;
  // Counts the times that each socket was found empty.
  using Drains = core::PerFamily<std::atomic<uint32_t>>;

  RxQueue(Receiver& receiver, uint16_t nominal_port, Drains& drains, FindShard find_shard);

  // These need the adapter's lock.

  void use_socket(Family family, base::Descriptor socket, const Address& address);
  void close() { sockets_ = {}; }
  std::array<int, 2> descriptors() const {
    return {sockets_[Family::ipv4].descriptor.get(), sockets_[Family::ipv6].descriptor.get()};
  }
  // Adds batches for one more Reader.
  void add_reader() { spare_.resize(spare_.size() + 2); }
  void note_sends(Reader& reader);
  // Passes what is waiting, and then what the sockets have, to the receiver. Unless `reads_all`,
  // quiet sockets may be skipped. Returns whether there was any.
  bool receive(bool reads_all, bool thorough);
  bool is_idle() const;
  void release_batches() {
    for (Socket& socket : sockets_) socket.release.release_all(socket.descriptor);
  }

  // These need the lock of the reader's shard.

  // After `worked`, the reader has a batch.
  core::Polled take(Reader& reader);
  // Leaves the rest of the reader's batch to the general path.
  void decline(Reader& reader);

 private:
  struct Socket {
    base::Descriptor descriptor;
    Address address;
    DeferredRelease release;
    uint64_t idle_polls = base::polls_until_idle;
  };

  struct ShardState {
    uint64_t latest_poll = 0;
    std::thread::id thread;
  };

  bool receive_from(Socket& socket, bool thorough);
  void note_empty(Socket& socket);
  core::Polled take_waiting(Reader& reader);
  core::Polled take_from_sockets(Reader& reader);
  bool is_polled_by_another_thread(uint8_t shard) const;
  void pass_on(Reader& reader, uint8_t shard);

  Receiver& receiver_;
  uint16_t nominal_port_;
  Drains& drains_;
  FindShard find_shard_;

  // The lock guards all below, unless the adapter's lock is held.
  alignas(false_sharing_bytes) base::Lock lock_;
  core::PerFamily<Socket> sockets_{};
  std::list<Entry> waiting_;
  std::list<Entry> spare_;
  uint64_t reads_ = 0;
  uint64_t polls_ = 0;
  std::array<ShardState, core::shard_count> shards_{};
};

}  // namespace urnic::udp
