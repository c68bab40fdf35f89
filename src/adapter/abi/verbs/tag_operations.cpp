// ibv_post_srq_ops, which changes the tagged buffers of an SRQ. Each operation is done at once.
#include "adapter/abi/verbs/shared_receive_queue.hpp"

namespace urnic::verbs {
namespace {

uint32_t add_tagged_buffer(Srq& srq, core::TagList& tags, const ibv_ops_wr& request) {
  const auto& wanted = request.tm.add;
  base::require_at_most("num_sge", static_cast<unsigned>(wanted.num_sge),
                        srq.context().profile().max_srq_sge);
  if (wanted.num_sge != 0) required(wanted.sg_list, "sg_list");
  const core::TaggedBuffer& buffer = tags.add({wanted.tag,
                                               wanted.mask,
                                               wanted.recv_wr_id,
                                               {wanted.sg_list, wanted.sg_list + wanted.num_sge}});
  if (strict::Auditor* auditor = srq.adapter().auditor())
    auditor->on_tagged_buffer(srq.queue, buffer);
  return buffer.handle;
}

void run_tag_operation(Srq& srq, core::TagList& tags, ibv_ops_wr& request) {
  base::require_at_most("opcode", request.opcode, IBV_WR_TAG_SYNC);
  require_known_bits("flags", static_cast<unsigned>(request.flags),
                     IBV_OPS_SIGNALED | IBV_OPS_TM_SYNC);
  ibv_wc wc{};
  wc.wr_id = request.wr_id;
  wc.opcode = std::array{IBV_WC_TM_ADD, IBV_WC_TM_DEL, IBV_WC_TM_SYNC}[request.opcode];
  if (request.opcode == IBV_WR_TAG_ADD) request.tm.handle = add_tagged_buffer(srq, tags, request);
  if (request.opcode == IBV_WR_TAG_DEL && !tags.remove(request.tm.handle))
    wc.status = IBV_WC_TM_ERR;
  if ((request.flags & IBV_OPS_TM_SYNC) != 0) tags.report_handled(request.tm.unexpected_cnt);
  if (!tags.is_in_step()) wc.wc_flags = IBV_WC_TM_SYNC_REQ;
  if ((request.flags & IBV_OPS_SIGNALED) != 0) srq.cq->queue.push(wc, false, {});
}

}  // namespace

int post_srq_ops(ibv_srq* handle, ibv_ops_wr* first, ibv_ops_wr** bad) {
  ibv_ops_wr* request = first;
  const int status = status_call("ibv_post_srq_ops", [&] {
    Srq& srq = queue_of<Srq>(handle);
    if (!srq.tags) base::refuse(EINVAL, "the SRQ was not created with IBV_SRQT_TM");
    for (; request != nullptr; request = request->next) run_tag_operation(srq, *srq.tags, *request);
    srq.adapter().progress().finish_call();
  });
  if (status != 0 && bad != nullptr) *bad = request;
  return status;
}

}  // namespace urnic::verbs
