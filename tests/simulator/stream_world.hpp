// iWARP's shipping engines in virtual time: a pipe in memory, and a QP with its connection.
#pragma once

#include "adapter/transport/iwarp/engine/connection.hpp"
#include "simulator/world.hpp"

namespace urnic::sim {

Host& add_iwarp_host(World& world, const std::string& without = "");

// One end of a TCP connection. The test moves the bytes, in pieces of any size.
class MemoryPipe final : public iwarp::Pipe {
 public:
  // TCP takes up to `window_bytes` that the user has not taken yet.
  MemoryPipe(size_t segment_bytes, size_t window_bytes);

  const protocol::Flow& flow() const override { return flow_; }
  size_t segment_bytes() const override { return segment_bytes_; }
  void set_reader(iwarp::Reader& reader) override { reader_ = &reader; }
  Bytes room() override { return Bytes(send_buffer_).subspan(buffered_); }
  void commit(size_t bytes) override { buffered_ += bytes; }
  void flush() override;
  uint64_t committed() const override { return bytes_sent_ + buffered_; }
  uint64_t bytes_sent() const override { return bytes_sent_; }
  void join_shard(uint8_t /*shard*/, iwarp::ShortReader& reader) override {
    short_reader_ = &reader;
  }
  void close() override;

  size_t in_transit() const { return transit_.size(); }
  std::vector<std::byte> take_sent(size_t bytes);
  // It was closed, and all of it has been taken.
  bool has_ended() const { return is_closed_ && buffered_ == 0 && transit_.empty(); }
  void deliver(ConstBytes bytes);
  void deliver_end(int error);

 private:
  // Two calls in three try the short path first.
  bool tries_short_path() { return short_reader_ != nullptr && ++calls_ % 3 != 0; }

  protocol::Flow flow_;
  size_t segment_bytes_;
  size_t window_bytes_;
  iwarp::Reader* reader_ = nullptr;
  iwarp::ShortReader* short_reader_ = nullptr;
  uint32_t calls_ = 0;
  std::vector<std::byte> send_buffer_;
  size_t buffered_ = 0;
  uint64_t bytes_sent_ = 0;
  std::vector<std::byte> transit_;
  std::vector<std::byte> arrived_;
  bool is_closed_ = false;
};

class StreamEnd final : public cm::EventHandler {
 public:
  StreamEnd(Host& host, size_t segment_bytes, size_t window_bytes);

  void call(uint8_t read_depth);
  void answer();
  void accept(uint8_t read_depth);
  long count(rdma_cm_event_type event) const { return std::ranges::count(events_, event); }
  size_t events() const { return events_.size(); }

  class Connection final : public iwarp::Connection {
    using iwarp::Connection::Connection;
    iwarp::Endpoint& endpoint_of(core::QueuePair& qp) override {
      return static_cast<iwarp::Endpoint&>(qp.transport());
    }
  };

  MemoryPipe pipe;
  Qp local_qp;
  Connection connection;

 private:
  void on_event(const cm::Event& report) override { events_.push_back(report.event); }
  cm::ConnParam offer(uint8_t read_depth) const;

  std::vector<rdma_cm_event_type> events_;
};

}  // namespace urnic::sim
