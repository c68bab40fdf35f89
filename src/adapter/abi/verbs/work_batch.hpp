// The ibv_wr_* calls: they build ordinary work requests, which ibv_wr_complete posts all or none.
#pragma once

#include <infiniband/verbs.h>

#include <array>

#include <span>
#include <vector>

#include "adapter/abi/verbs/shard_entry.hpp"
#include "adapter/core/queue_pair.hpp"

namespace urnic::verbs {

class WorkBatch;

struct QpAbi {
  ibv_qp_ex extended;
  // Where newer headers have wr_flush, and room for what they may add.
  std::array<void*, 8> newer_operations;
  WorkBatch* batch;

  // For the short path.
  ShardEntry sends;
  ShardEntry receives;
  core::QueuePair* qp;
  unsigned forced_flags;  // IBV_SEND_SIGNALED, if every request is.
};

struct FlushRange {
  size_t length = 0;
  uint8_t placement = 0;
  uint8_t selectivity = 0;
};

// From start() to complete() or abort(), it belongs to one thread and needs no other lock.
class WorkBatch {
 public:
  // Refuses operations that this type of QP does not have.
  WorkBatch(QpAbi& abi, ibv_qp_type type, uint64_t send_ops_flags);

  void start() { owner_.lock(); }
  int complete();
  void abort();

  ibv_send_wr& add(ibv_wr_opcode opcode);
  ibv_send_wr& latest() { return item().request; }
  void set_sges(std::span<const ibv_sge> sges);
  void set_inline(std::span<const ibv_data_buf> buffers);
  void set_flush(const FlushRange& range) { item().flush = range; }
  // Makes ibv_wr_complete fail.
  void set_error(int code, const char* reason);

 private:
  struct Item {
    ibv_send_wr request{};
    FlushRange flush;
    size_t first_sge = 0;
  };

  Item& item();
  // Makes the items one list of work requests.
  void link();
  int complete_general();

  QpAbi& abi_;
  base::Lock owner_;
  std::vector<Item> items_;
  std::vector<ibv_sge> sges_;  // An inline one's address is its offset in the bytes below.
  std::vector<std::byte> inline_bytes_;
  int error_ = 0;
  const char* reason_ = nullptr;
};

}  // namespace urnic::verbs
