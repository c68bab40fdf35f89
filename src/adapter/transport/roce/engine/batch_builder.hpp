// Lays packets out as batches in one staging buffer. The ICRC then covers exactly the bytes that
// are sent, even if the program changes its own.
#pragma once

#include <cassert>
#include <memory>

#include "adapter/transport/roce/engine/port.hpp"
#include "protocol/opcode.hpp"

namespace urnic::roce {

class BatchBuilder {
 public:
  bool empty() const { return used_ == 0; }
  size_t bytes() const { return used_; }

  // Whether the next packet can join the last batch.
  bool can_extend(const Path& path, Slot slot, size_t size) const {
    const Batch& last = batches_[count_ == 0 ? 0 : count_ - 1];
    return size <= std::min(last.segment_bytes, room_bytes_) && slot == last.slot &&
           path == last.path;
  }
  // Short batches share a system call. A long one is worth its own, and the receiver can start.
  bool can_add_batch() const { return count_ < max_batches && used_ < long_batch_bytes; }
  void add_batch(const Path& path, Slot slot, size_t segment_bytes) {
    assert(can_add_batch());
    if (count_ != 0 && batches_[count_ - 1].packets.empty()) --count_;
    batches_[count_++] = {path, slot, segment_bytes, {staging_->data() + used_, 0}};
    room_bytes_ = std::min(max_batch_bytes, max_batch_packets * segment_bytes);
  }

  // The place of the next packet, which counts once it is committed.
  Bytes next(size_t size) const { return {staging_->data() + used_, size}; }
  void commit(size_t size, bool is_folded) {
    Batch& last = batches_[count_ - 1];
    if (is_folded) last.folded |= uint64_t{1} << last.size();
    assert(size <= room_bytes_);
    last.packets = {last.packets.data(), last.packets.size() + size};
    used_ += size;
    room_bytes_ = size == last.segment_bytes ? room_bytes_ - size : 0;
  }
  const Path& latest_path() const { return batches_[count_ - 1].path; }

  // The batches last until the next is added. There is room for an ACK behind them.
  std::span<const Batch> take() {
    if (count_ != 0 && batches_[count_ - 1].packets.empty()) --count_;
    used_ = room_bytes_ = 0;
    return {batches_.data(), std::exchange(count_, 0)};
  }

 private:
  static constexpr size_t long_batch_bytes = 32 * 1024;
  using Staging = std::array<std::byte, long_batch_bytes + max_batch_bytes + protocol::ack_bytes>;

  // It is not touched, so it costs only as much memory as is used.
  std::unique_ptr<Staging> staging_ = std::make_unique_for_overwrite<Staging>();
  std::array<Batch, max_batches> batches_;
  size_t count_ = 0;
  size_t used_ = 0;
  size_t room_bytes_ = 0;  // In the last batch.
};

}  // namespace urnic::roce
