#include "adapter/abi/verbs/work_batch.hpp"

#include "adapter/abi/verbs/posting.hpp"
#include "adapter/abi/verbs/work_opcodes.hpp"
#include "adapter/core/guarded_memory.hpp"

namespace urnic::verbs {
namespace {

WorkBatch& batch_of(ibv_qp_ex* qp) { return *reinterpret_cast<QpAbi*>(qp)->batch; }

// These calls return nothing, so an error is saved for ibv_wr_complete.
template <typename Step>
void build(ibv_qp_ex* qp, Step step) noexcept {
  try {
    step(batch_of(qp));
  } catch (const std::bad_alloc&) {
    batch_of(qp).set_error(ENOMEM, "out of memory");
  }
}

ibv_send_wr& add_remote(WorkBatch& batch, ibv_wr_opcode opcode, uint32_t rkey, uint64_t address) {
  ibv_send_wr& request = batch.add(opcode);
  request.wr.rdma = {address, rkey};
  return request;
}

void flush(ibv_qp_ex* qp, uint32_t rkey, uint64_t address, size_t length, uint8_t placement,
           uint8_t selectivity) {
  build(qp, [&](WorkBatch& batch) {
    add_remote(batch, wr_flush, rkey, address);
    batch.set_flush({length, placement, selectivity});
  });
}

void add_builders(ibv_qp_ex& calls) {
  calls.wr_send = [](ibv_qp_ex* qp) {
    build(qp, [](WorkBatch& batch) { batch.add(IBV_WR_SEND); });
  };
  calls.wr_send_imm = [](ibv_qp_ex* qp, __be32 data) {
    build(qp, [&](WorkBatch& batch) { batch.add(IBV_WR_SEND_WITH_IMM).imm_data = data; });
  };
  calls.wr_send_inv = [](ibv_qp_ex* qp, uint32_t rkey) {
    build(qp, [&](WorkBatch& batch) { batch.add(IBV_WR_SEND_WITH_INV).invalidate_rkey = rkey; });
  };
  calls.wr_send_tso = [](ibv_qp_ex* qp, void*, uint16_t, uint16_t) {
    batch_of(qp).set_error(EOPNOTSUPP, "urnic has no TSO");
  };
  calls.wr_rdma_read = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address) {
    build(qp, [&](WorkBatch& batch) { add_remote(batch, IBV_WR_RDMA_READ, rkey, address); });
  };
  calls.wr_rdma_write = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address) {
    build(qp, [&](WorkBatch& batch) { add_remote(batch, IBV_WR_RDMA_WRITE, rkey, address); });
  };
  calls.wr_rdma_write_imm = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address, __be32 data) {
    build(qp, [&](WorkBatch& batch) {
      add_remote(batch, IBV_WR_RDMA_WRITE_WITH_IMM, rkey, address).imm_data = data;
    });
  };
  calls.wr_atomic_write = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address, const void* word) {
    build(qp, [&](WorkBatch& batch) {
      add_remote(batch, IBV_WR_ATOMIC_WRITE, rkey, address);
      batch.set_inline(std::array{ibv_data_buf{const_cast<void*>(word), sizeof(uint64_t)}});
    });
  };
  calls.wr_atomic_cmp_swp = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address, uint64_t compare,
                               uint64_t swap) {
    build(qp, [&](WorkBatch& batch) {
      batch.add(IBV_WR_ATOMIC_CMP_AND_SWP).wr.atomic = {address, compare, swap, rkey};
    });
  };
  calls.wr_atomic_fetch_add = [](ibv_qp_ex* qp, uint32_t rkey, uint64_t address, uint64_t addend) {
    build(qp, [&](WorkBatch& batch) {
      batch.add(IBV_WR_ATOMIC_FETCH_AND_ADD).wr.atomic = {address, addend, 0, rkey};
    });
  };
  calls.wr_bind_mw = [](ibv_qp_ex* qp, ibv_mw* window, uint32_t rkey,
                        const ibv_mw_bind_info* info) {
    build(qp, [&](WorkBatch& batch) { batch.add(IBV_WR_BIND_MW).bind_mw = {window, rkey, *info}; });
  };
  calls.wr_local_inv = [](ibv_qp_ex* qp, uint32_t rkey) {
    build(qp, [&](WorkBatch& batch) { batch.add(IBV_WR_LOCAL_INV).invalidate_rkey = rkey; });
  };
}

void add_setters(ibv_qp_ex& calls) {
  calls.wr_set_ud_addr = [](ibv_qp_ex* qp, ibv_ah* ah, uint32_t qpn, uint32_t qkey) {
    build(qp, [&](WorkBatch& batch) { batch.latest().wr.ud = {ah, qpn, qkey}; });
  };
  calls.wr_set_xrc_srqn = [](ibv_qp_ex* qp, uint32_t number) {
    build(qp, [&](WorkBatch& batch) { batch.latest().qp_type.xrc.remote_srqn = number; });
  };
  calls.wr_set_sge = [](ibv_qp_ex* qp, uint32_t lkey, uint64_t address, uint32_t length) {
    build(qp, [&](WorkBatch& batch) {
      batch.set_sges(std::array{ibv_sge{address, length, lkey}});
    });
  };
  calls.wr_set_sge_list = [](ibv_qp_ex* qp, size_t count, const ibv_sge* sges) {
    build(qp, [&](WorkBatch& batch) { batch.set_sges({sges, count}); });
  };
  calls.wr_set_inline_data = [](ibv_qp_ex* qp, void* address, size_t length) {
    build(qp, [&](WorkBatch& batch) {
      batch.set_inline(std::array{ibv_data_buf{address, length}});
    });
  };
  calls.wr_set_inline_data_list = [](ibv_qp_ex* qp, size_t count, const ibv_data_buf* buffers) {
    build(qp, [&](WorkBatch& batch) { batch.set_inline({buffers, count}); });
  };
}

}  // namespace

WorkBatch::WorkBatch(QpAbi& abi, ibv_qp_type type, uint64_t send_ops_flags) : abi_(abi) {
  uint64_t offered = 0;
  for (const WorkOpcode& opcode : work_opcodes) {
    if (opcode.works_on(type)) offered |= opcode.send_ops_flag;
  }
  require_known_bits("send_ops_flags, on this type of QP,", send_ops_flags, offered, EOPNOTSUPP);

  abi.batch = this;
  ibv_qp_ex& calls = abi.extended;
  calls.wr_start = [](ibv_qp_ex* qp) { batch_of(qp).start(); };
  calls.wr_complete = [](ibv_qp_ex* qp) { return batch_of(qp).complete(); };
  calls.wr_abort = [](ibv_qp_ex* qp) { batch_of(qp).abort(); };
  add_builders(calls);
  add_setters(calls);
  // wr_flush follows wr_atomic_write, whether or not our header has it.
  constexpr size_t flush_offset =
      offsetof(ibv_qp_ex, wr_atomic_write) + sizeof calls.wr_atomic_write;
  copy_bytes(&writable_bytes_of(abi)[flush_offset], bytes_of(&flush));
}

WorkBatch::Item& WorkBatch::item() {
  if (items_.empty()) {
    set_error(EINVAL, "an ibv_wr_set_* call came before any request");
    items_.emplace_back();
  }
  return items_.back();
}

ibv_send_wr& WorkBatch::add(ibv_wr_opcode opcode) {
  ibv_send_wr& request = items_.emplace_back().request;
  request.wr_id = abi_.extended.wr_id;
  request.send_flags = abi_.extended.wr_flags & ~unsigned{IBV_SEND_INLINE};
  request.opcode = opcode;
  return request;
}

void WorkBatch::set_sges(std::span<const ibv_sge> sges) {
  if (sges.size() > core::limits::sges)
    return set_error(EINVAL, "a request has more SGEs than any QP takes");
  item().first_sge = sges_.size();
  item().request.num_sge = static_cast<int>(sges.size());
  sges_.insert(sges_.end(), sges.begin(), sges.end());
}

// The program may reuse its buffers as soon as this returns.
void WorkBatch::set_inline(std::span<const ibv_data_buf> buffers) {
  const size_t start = inline_bytes_.size();
  for (const ibv_data_buf& buffer : buffers) {
    const size_t end = inline_bytes_.size();
    if (buffer.length > core::limits::inline_bytes - (end - start))
      return set_error(EINVAL, "a request has more inline bytes than any QP takes");
    inline_bytes_.resize(end + buffer.length);
    if (!core::guarded_copy(inline_bytes_.data() + end, buffer.addr, buffer.length))
      return set_error(EFAULT, "a request's inline bytes are not readable");
  }
  set_sges(std::array{ibv_sge{start, static_cast<uint32_t>(inline_bytes_.size() - start), 0}});
  item().request.send_flags |= IBV_SEND_INLINE;
}

void WorkBatch::set_error(int code, const char* reason) {
  if (error_ != 0) return;
  error_ = code;
  reason_ = reason;
}

void WorkBatch::link() {
  ibv_send_wr* previous = nullptr;
  for (Item& each : items_) {
    each.request.sg_list = sges_.data() + each.first_sge;
    if ((each.request.send_flags & IBV_SEND_INLINE) != 0)
      each.request.sg_list->addr += address_of(inline_bytes_.data());
    if (previous != nullptr) previous->next = &each.request;
    previous = &each.request;
  }
}

int WorkBatch::complete() {
  if (error_ == 0) link();
  const bool is_posted = error_ == 0 && !items_.empty() && post_short(abi_, items_.front().request);
  const int status = is_posted ? 0 : complete_general();
  abort();
  return status;
}

int WorkBatch::complete_general() {
  return status_call("ibv_wr_complete", [this] {
    if (error_ != 0) throw base::Error(error_, reason_);
    Qp& qp = queue_of<Qp>(&abi_);
    try {
      for (const Item& each : items_) stage_request(qp, each.request, &each.flush);
    } catch (const base::Error&) {
      qp.qp().sends().discard_staged();
      throw;
    }
    commit_requests(qp);
  });
}

void WorkBatch::abort() {
  items_.clear();
  sges_.clear();
  inline_bytes_.clear();
  error_ = 0;
  owner_.unlock();
}

}  // namespace urnic::verbs
