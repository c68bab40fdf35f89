#include "adapter/transport/iwarp/tcp/socket.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include "adapter/transport/iwarp/tcp/socket_set.hpp"
#include "adapter/transport/iwarp/tcp/tcp.hpp"
#include "protocol/fpdu.hpp"

namespace urnic::tcp {
namespace {

// How long a peer has to take our last bytes and close in turn.
constexpr Duration linger_time = 5s;
constexpr size_t max_partial_frame_bytes = 2048;
constexpr unsigned max_reads_at_once = 4;

static_assert(buffer_bytes >= 2 * protocol::max_fpdu_bytes);

}  // namespace

Socket::Socket(SocketSet& sockets, base::Descriptor descriptor, const protocol::Flow& flow,
               bool is_active)
    : set_(sockets),
      watch_(sockets.poller_, std::move(descriptor), [this] { serve(); }),
      flow_(flow),
      shard_(&sockets.shards_.front()),
      out_(shard_->spare_out),
      delay_timer_(sockets.scheduler_, [this] { serve(); }),
      in_(shard_->spare_in),
      is_connecting_(is_active),
      close_timer_(sockets.scheduler_, [this] { end(must_reset_ ? ECONNRESET : ETIMEDOUT); }) {
  if (sockets.capture_ != nullptr) recorder_.emplace(*sockets.capture_, flow, is_active);
}

size_t Socket::segment_bytes() const {
  return segment_bytes_of(watch_.descriptor(), flow_.destination.family());
}

void Socket::commit(size_t bytes) {
  const bool is_fpdu = committed() != 0;
  const Bytes frame = out_.room().first(bytes);
  out_.add(bytes);
  if (set_.injector_ != nullptr) {
    const bool resets = is_fpdu && set_.injector_->inject(flow_.destination, frame);
    queued_frames_.push_back(
        {committed(), set_.scheduler_.now() + set_.injector_->delay(), resets});
  } else if (recorder_) {
    queued_frames_.push_back({committed(), Time{}, false});
  } else {
    released_ = committed();
  }
}

void Socket::release_due_frames(Time now) {
  for (; !queued_frames_.empty() && !must_reset_; queued_frames_.pop_front()) {
    const QueuedFrame& frame = queued_frames_.front();
    if (frame.due > now) return delay_timer_.start_at(frame.due);
    if (frame.resets) {
      must_reset_ = true;
      return close_timer_.start(0ns);
    }
    if (recorder_)
      recorder_->sent(out_.held().subspan(released_ - bytes_sent_, frame.end - released_));
    released_ = frame.end;
  }
}

// Does nothing while a frame is being read, so that a capture has the frame before its reply.
void Socket::flush() {
  if (is_reading_ || !set_.link_is_up() || !watch_.descriptor()) return;
  is_connecting_ = is_connecting_ && !peer_name(watch_.descriptor());
  if (!is_connecting_) {
    if (!queued_frames_.empty()) release_due_frames(set_.scheduler_.now());
    write_released();
  }
  watch_.want_output(is_connecting_ || (bytes_sent_ != released_ && write_error_ == 0));
  if (out_.size() != 0) return;
  out_.clear();
  if (is_closing_ && !std::exchange(is_shut_, true)) {
    if (recorder_) recorder_->sent({}, protocol::tcp_fin);
    shutdown(watch_.descriptor().get(), SHUT_WR);
  }
}

// After a write error the socket may still hold the peer's Terminate, so the read path reports it.
void Socket::write_released() {
  assert(bytes_sent_ <= released_ && released_ <= committed());
  if (bytes_sent_ == released_ || write_error_ != 0) return;
  const long size = syscall(SYS_sendto, watch_.descriptor().get(), out_.held().data(),
                            released_ - bytes_sent_, MSG_NOSIGNAL, nullptr, 0);
  if (size >= 0) {
    out_.drop(static_cast<size_t>(size));
    bytes_sent_ += static_cast<size_t>(size);
  } else if (errno != EAGAIN && errno != EINTR && errno != ENOBUFS) {
    write_error_ = errno;
  }
  set_.note_activity(*this);
}

bool Socket::serve() {
  if (!set_.link_is_up() || !watch_.descriptor()) return false;
  if (std::exchange(has_declined_, false)) {
    if (in_.size() != 0) {
      deliver_frames();
      keep_partial_frame();
    }
    if (pending_end_) end(*pending_end_);
    if (!watch_.descriptor()) return true;
    if (reader_ != nullptr) reader_->on_room();
  }
  const bool has_read = read_some();
  if (out_.size() == 0 && !is_closing_) return has_read;
  const uint64_t bytes_sent = bytes_sent_;
  flush();
  if (bytes_sent_ == bytes_sent) return has_read;
  if (reader_ != nullptr) reader_->on_room();
  return true;
}

bool Socket::read_some() {
  bool has_read = false;
  bool is_full = true;
  for (unsigned reads = 0; reads < max_reads_at_once && is_full && !has_declined_; ++reads)
    has_read |= read_once(is_full);
  return has_read;
}

bool Socket::read_once(bool& is_full) {
  is_full = false;
  if (in_.size() == 0) {
    copy_bytes(in_.room().data(), partial_frame_);
    in_.add(partial_frame_.size());
  } else if (in_.room().size() < protocol::max_fpdu_bytes) {
    in_.compact();
  }
  const Bytes room = in_.room();
  const long size = syscall(SYS_recvfrom, watch_.descriptor().get(), room.data(), room.size(), 0,
                            nullptr, nullptr);
  if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR)) {
    pending_end_ = size == 0 ? write_error_ : errno;
    shard_->is_short ? decline() : end(*pending_end_);
    return true;
  }
  if (size > 0) {
    in_.add(static_cast<size_t>(size));
    is_full = static_cast<size_t>(size) == room.size();
    set_.note_activity(*this);
    deliver_frames();
  }
  if (!has_declined_) keep_partial_frame();
  return size > 0;
}

void Socket::keep_partial_frame() {
  if (in_.size() > max_partial_frame_bytes) return;
  partial_frame_.assign(in_.held().begin(), in_.held().end());
  in_.clear();
}

void Socket::deliver_frames() {
  struct Reading {
    bool& flag;
    ~Reading() { flag = false; }
  } reading{is_reading_ = true};
  while (in_.size() != 0) {
    // Closing with bytes unread would reset the connection, and lose what we have yet to send.
    std::optional<size_t> size = in_.size();
    if (reader_ != nullptr) {
      size = shard_->is_short ? short_reader_->on_bytes_short(in_.held())
                              : reader_->on_bytes(in_.held());
    }
    if (!size) return decline();
    if (size == 0) return;
    if (recorder_) recorder_->received(in_.held().first(*size));
    in_.drop(*size);
  }
}

void Socket::end(int error) {
  // With a linger time of zero, closing sends a reset.
  if (must_reset_) set_option(watch_.descriptor(), SOL_SOCKET, SO_LINGER, linger{1, 0});
  if (recorder_ && must_reset_) {
    recorder_->sent({}, protocol::tcp_reset);
  } else if (recorder_ && error != ETIMEDOUT) {
    recorder_->received({}, error == 0 ? protocol::tcp_fin : protocol::tcp_reset);
    if (error == 0 && !is_shut_) recorder_->sent({}, protocol::tcp_fin);
  }
  const bool in_mid_frame = in_.size() != 0 && !must_reset_;
  finish();
  if (iwarp::Reader* reader = std::exchange(reader_, nullptr)) reader->on_end(error, in_mid_frame);
}

void Socket::close() {
  reader_ = nullptr;
  leave_shard();
  if (!watch_.descriptor()) return;
  if (is_connecting_) return finish();
  is_closing_ = true;
  if (!close_timer_.running()) close_timer_.start(linger_time);
  flush();
}

void Socket::finish() {
  leave_shard();
  set_.by_descriptor_.erase(watch_.descriptor().get());
  watch_.close();
  delay_timer_.stop();
  close_timer_.stop();
  set_.destroy_later(*this);
}

void Socket::flush_at_exit() {
  if (!watch_.descriptor() || is_connecting_) return;
  release_due_frames(never);
  write_released();
  syscall(SYS_recvfrom, watch_.descriptor().get(), nullptr, INT32_MAX, MSG_TRUNC, nullptr, nullptr);
}

}  // namespace urnic::tcp
