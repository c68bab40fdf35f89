// A socket's short path, which needs only the lock of its shard.
#include "adapter/transport/iwarp/tcp/socket.hpp"
#include "adapter/transport/iwarp/tcp/socket_set.hpp"

namespace urnic::tcp {

using core::Polled;

void Socket::join_shard(uint8_t shard, iwarp::ShortReader& reader) {
  shard_->planner.forget(*this);
  shard_ = &set_.shards_[shard];
  short_reader_ = &reader;
  in_.use(shard_->spare_in);
  out_.use(shard_->spare_out);
}

void Socket::leave_shard() {
  unlist();
  shard_->planner.forget(*this);
  shard_ = &set_.shards_.front();
  short_reader_ = nullptr;
}

void Socket::call_back() {
  if (unlisted_.empty()) return;
  if (shard_->unfinished.empty())
    shard_->unfinished_since.store(set_.scheduler_.now(), std::memory_order_relaxed);
  shard_->unfinished.splice(shard_->unfinished.end(), unlisted_);
}

void Socket::unlist() {
  if (!unlisted_.empty()) return;
  unlisted_.splice(unlisted_.end(), shard_->unfinished, place_);
  if (shard_->unfinished.empty()) shard_->unfinished_since.store(never, std::memory_order_relaxed);
}

void Socket::decline() {
  has_declined_ = true;
  call_back();
}

// `work` returns whether it did anything.
template <typename Work>
Polled Socket::run_short(Work work) {
  if (has_declined_) return Polled::declined;
  bool worked = false;
  shard_->is_short = true;
  try {
    worked = work();
  } catch (const std::bad_alloc&) {
    decline();
  }
  shard_->is_short = false;
  if (has_declined_) return Polled::declined;
  return worked ? Polled::worked : Polled::nothing;
}

bool Socket::run_post(const std::function<bool()>& post) {
  return run_short(post) == Polled::worked;
}

bool Socket::hold_back() {
  if (shard_->gatherer.may_hold()) {
    call_back();
    return true;
  }
  for (Socket* socket : shard_->unfinished) socket->flush();
  shard_->gatherer.on_sent();
  return false;
}

Polled Socket::serve_short() {
  return run_short([this] {
    const bool has_read = read_some();
    if (out_.size() == 0) return has_read;
    const uint64_t bytes_sent = bytes_sent_;
    flush();
    if (bytes_sent_ != bytes_sent) call_back();
    return has_read || bytes_sent_ != bytes_sent;
  });
}

Polled Socket::resume_short() {
  return run_short([this] {
    unlist();
    if (!short_reader_->on_room_short()) decline();
    return true;
  });
}

void Socket::resume() {
  if (has_short_path() && resume_short() != Polled::declined) return;
  unlist();
  has_declined_ = true;
  serve();
}

}  // namespace urnic::tcp
