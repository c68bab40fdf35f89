// One shard's part of RoCE: the transmitter, tasks, timers and sending sockets of its reliable QPs.
// Shard 0's also serves all other QPs, and the connection manager.
#pragma once

#include "adapter/transport/roce/engine/endpoint.hpp"
#include "adapter/transport/roce/udp/rx_queue.hpp"

namespace urnic::roce {

// What all shards send through. Only under the adapter's lock may its state change.
class Link {
 public:
  // While `is_impaired`, each batch goes here.
  virtual void send_impaired(const Batch& batch) = 0;
  virtual size_t window_bytes() const = 0;
  // The wire is no longer idle. On the short path it has not been.
  virtual void note_use() = 0;
  // Shard 0's sender, and a new one with sockets of its own.
  virtual udp::Sender& shared_sender() = 0;
  virtual std::unique_ptr<udp::Sender> open_sender(core::Counters& counters) = 0;
  virtual bool reserve(const Path& path, Qpn qp, size_t bytes) = 0;
  virtual void set_exit_message(uint8_t shard, const Batch& packet) = 0;
  // Null unless the short path may take the QP's packets.
  virtual Endpoint* short_endpoint(Qpn qp) = 0;

  bool is_impaired = false;

 protected:
  ~Link() = default;
};

class alignas(false_sharing_bytes) WireShard final : public Port {
 public:
  WireShard(Link& link, core::Shard& shard, const base::Scheduler& clock);

  base::Scheduler& scheduler() { return scheduler_; }
  Transmitter& transmitter() { return transmitter_; }
  udp::RxQueue::Reader& reader() { return reader_; }

  // The short path needs sockets of its own, which are opened for the first packet.
  void allow_short_path(bool allowed) { transmitter_.allows_short_path = allowed && sender_; }
  void close_sockets() {
    sender_.reset();
    allow_short_path(false);
  }

  void transmit(std::span<const Batch> batches);

  // Needs only the shard's lock.
  core::Polled poll_short(udp::RxQueue& rx);
  // Whether that poll should see if other shards need the general path.
  bool looks_at_others() const { return polls_ % 16 == 0; }

 private:
  void send(const Batch& batch) override { send_all({&batch, 1}); }
  void send_all(std::span<const Batch> batches) override;
  void send_with_ack(const Batch& ack, const Batch& reply) override;
  bool reserve(const Path& path, Qpn qp, size_t bytes) override {
    return link_.reserve(path, qp, bytes);
  }
  void set_exit_message(const Batch& packet) override {
    link_.set_exit_message(shard_.index, packet);
  }
  size_t window_bytes() const override { return link_.window_bytes(); }

  udp::Sender& sender();
  core::Polled receive_short(udp::RxQueue& rx);
  bool deliver_short(udp::ReceivedBatch& batch);

  Link& link_;
  core::Shard& shard_;
  base::Scheduler scheduler_;
  std::unique_ptr<udp::Sender> sender_;
  udp::RxQueue::Reader reader_;
  bool socket_was_empty_ = true;
  unsigned polls_ = 0;
  Transmitter transmitter_;
};

}  // namespace urnic::roce
