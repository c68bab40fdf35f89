// One TCP connection as the iWARP engines' pipe. Whatever the peer does, it holds at most one
// buffer in each direction.
#pragma once

#include <list>

#include "adapter/core/shard.hpp"
#include "adapter/transport/iwarp/engine/pipe.hpp"
#include "adapter/transport/iwarp/tcp/recorder.hpp"
#include "adapter/transport/iwarp/tcp/socket_shard.hpp"
#include "base/poller.hpp"
#include "base/scheduler.hpp"

namespace urnic::tcp {

class SocketSet;

class Socket final : public iwarp::Pipe {
 public:
  // On the active side, the connect may still be in progress.
  Socket(SocketSet& sockets, base::Descriptor descriptor, const protocol::Flow& flow,
         bool is_active);

  const protocol::Flow& flow() const override { return flow_; }
  size_t segment_bytes() const override;
  void set_reader(iwarp::Reader& reader) override { reader_ = &reader; }
  Bytes room() override { return out_.room(); }
  void commit(size_t bytes) override;
  void flush() override;
  uint64_t committed() const override { return bytes_sent_ + out_.size(); }
  uint64_t bytes_sent() const override { return bytes_sent_; }
  void join_shard(uint8_t shard, iwarp::ShortReader& reader) override;
  bool has_short_path() const override { return shard_->allows_short_path; }
  void call_back() override;
  bool run_post(const std::function<bool()>& post) override;
  bool hold_back() override;
  void close() override;

  // Sends what has been waiting, and takes in what has arrived. Returns whether there was any.
  bool serve();
  void flush_at_exit();

  SocketShard& shard() const { return *shard_; }
  // These two need only the shard's lock. They leave the socket among the unfinished if they
  // decline.
  core::Polled serve_short();
  core::Polled resume_short();
  // Does what the socket was left among the unfinished for.
  void resume();

 private:
  // Where a frame ends and when it may leave. Only captures and faults need these.
  struct QueuedFrame {
    uint64_t end;
    Time due;
    bool resets;
  };

  void release_due_frames(Time now);
  void write_released();
  bool read_some();
  bool read_once(bool& is_full);
  void deliver_frames();
  void keep_partial_frame();
  void decline();
  void unlist();
  void leave_shard();
  template <typename Work>
  core::Polled run_short(Work work);
  void end(int error);
  void finish();

  SocketSet& set_;
  base::Watch watch_;
  protocol::Flow flow_;
  iwarp::Reader* reader_ = nullptr;
  std::optional<Recorder> recorder_;

  SocketShard* shard_;
  iwarp::ShortReader* short_reader_ = nullptr;
  std::list<Socket*> unlisted_{this};  // Its place among the unfinished, while it is not one.
  std::list<Socket*>::iterator place_ = unlisted_.begin();
  bool has_declined_ = false;
  std::optional<int> pending_end_;  // The end of the stream, as the short path has read it.

  Buffer out_;
  uint64_t bytes_sent_ = 0;
  uint64_t released_ = 0;  // Bytes up to this offset may be sent.
  std::list<QueuedFrame> queued_frames_;
  base::Timer delay_timer_;

  Buffer in_;
  std::vector<std::byte> partial_frame_;  // Too short to keep a whole buffer for.

  bool is_connecting_;
  bool is_reading_ = false;
  bool is_closing_ = false;
  bool is_shut_ = false;
  bool must_reset_ = false;
  int write_error_ = 0;
  base::Timer close_timer_;
};

}  // namespace urnic::tcp
