// Chooses the READs and WRITEs of a stream that travel as several short messages.
//
// The packets of a batch must have one size, but a WRITE's first packet is longer than its others,
// and so are a READ's first and last responses. A stream of either would need a batch for every few
// packets. As WRITEs of one packet or READs of two, it fills whole batches.
//
// A responder checks only the message that it sees, so a request is split only where earlier ones
// have succeeded on both sides of it. A bad one then still fails whole.
#pragma once

#include "adapter/core/queue_pair.hpp"

namespace urnic::roce {

class MessageSplitter {
 public:
  static constexpr uint32_t read_packets = 2;

  // Whether a request that is long enough for it could gain by being split.
  static bool is_candidate(const core::QueuePair& qp, const Request& request) {
    if (request.length <= qp.mtu() || qp.short_opcodes() == 0) return false;
    if (request.operation == Operation::write)
      return request.tag_kind == Tag::none && request.length <= max_write_bytes;
    return request.operation == Operation::read && request.length <= max_read_bytes &&
           qp.attributes().max_rd_atomic >= min_read_depth;
  }

  // These two take a candidate.
  bool is_proven(const Request& request) const {
    return has_same_right(request) && begin_ <= request.address && request.address < end_ &&
           request.length <= end_ - request.address;
  }
  void on_success(const Request& request) {
    const uint64_t end = request.address + request.length;
    const bool extends = has_same_right(request);
    begin_ = extends ? std::min(begin_, request.address) : request.address;
    end_ = extends ? std::max(end_, end) : end;
    rkey_ = request.rkey;
    operation_ = request.operation;
  }

 private:
  // Longer ones fill most of their batches as they are.
  static constexpr uint32_t max_write_bytes = 64 * 1024;
  static constexpr uint32_t max_read_bytes = 32 * 1024;
  // Each short READ counts against the depth.
  static constexpr uint8_t min_read_depth = 16;

  bool has_same_right(const Request& request) const {
    return request.rkey == rkey_ && request.operation == operation_;
  }

  uint64_t begin_ = 0;
  uint64_t end_ = 0;
  Key rkey_{};
  Operation operation_ = Operation::send;
};

}  // namespace urnic::roce
