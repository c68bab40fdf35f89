#include "adapter/abi/verbs/shared_receive_queue.hpp"

namespace urnic::verbs {
namespace {

uint32_t checked_depth(const Context& context, uint32_t depth) {
  if (depth == 0) base::refuse(EINVAL, "max_wr is 0");
  base::require_at_most("max_wr", depth, context.profile().max_srq_wr);
  return context.profile().grant(depth, context.profile().max_srq_wr);
}

ibv_srq* create(Context& context, ibv_srq_init_attr_ex& wanted) {
  context.profile().require(core::Feature::srq);
  const ibv_srq_type type =
      (wanted.comp_mask & IBV_SRQ_INIT_ATTR_TYPE) != 0 ? wanted.srq_type : IBV_SRQT_BASIC;
  base::require_at_most("srq_type", type, IBV_SRQT_TM);
  if (type == IBV_SRQT_TM) context.profile().require(core::Feature::tag_matching);
  require_known_bits("comp_mask", wanted.comp_mask, IBV_SRQ_INIT_ATTR_RESERVED - 1);
  constexpr std::array<uint32_t, 3> also_needed{0, IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
                                                IBV_SRQ_INIT_ATTR_TM | IBV_SRQ_INIT_ATTR_CQ};
  if (((IBV_SRQ_INIT_ATTR_PD | also_needed[type]) & ~wanted.comp_mask) != 0) {
    base::refuse(EINVAL,
                 "comp_mask must give the PD; for XRC also the XRC domain and the CQ, and for tag "
                 "matching also tm_cap and the CQ");
  }
  if (type == IBV_SRQT_TM) {
    base::require_at_most("max_num_tags", wanted.tm_cap.max_num_tags, core::limits::tags);
    base::require_at_most("max_ops", wanted.tm_cap.max_ops, core::limits::tags);
  }
  base::require_at_most("max_sge", wanted.attr.max_sge, context.profile().max_srq_sge);
  const bool is_exact = context.profile().checks(core::Check::sizes);
  wanted.attr.max_sge = context.profile().grant(std::max(wanted.attr.max_sge, is_exact ? 0U : 1U),
                                                context.profile().max_srq_sge);
  const Srq& srq = context.create<Srq>(wanted, type);
  wanted.attr.max_wr = srq.queue.depth();
  return &srq.abi();
}

ibv_srq* create_srq_ex(ibv_context* context, ibv_srq_init_attr_ex* wanted) {
  return pointer_call("ibv_create_srq_ex", [&] {
    return create(Context::of(context), required(wanted, "srq_init_attr_ex"));
  });
}

int get_srq_num(ibv_srq* handle, uint32_t* number) {
  return status_call("ibv_get_srq_num", [&] {
    const Srq& srq = object_of<Srq>(handle);
    if (!srq.xrcd) base::refuse(EOPNOTSUPP, "only an XRC SRQ has a number");
    required(number, "srq_num") = srq.number;
  });
}

}  // namespace

Srq::Srq(Context& context, const ibv_srq_init_attr_ex& wanted, ibv_srq_type type)
    : Object(context),
      quota(context, Quota::Of::srqs),
      pd(&part<Pd>(context, wanted.pd)),
      queue(adapter().nic().keys, pd->domain, *this, checked_depth(context, wanted.attr.max_wr),
            wanted.attr.max_sge) {
  abi().context = context.handle();
  abi().srq_context = wanted.srq_context;
  abi().pd = wanted.pd;
  if (type != IBV_SRQT_BASIC) cq = Use(&part<Cq>(context, wanted.cq));
  if (type == IBV_SRQT_TM) queue.tags = &tags.emplace(wanted.tm_cap.max_num_tags);
  if (type != IBV_SRQT_XRC) return;
  xrcd = Use(&part<Xrcd>(context, wanted.xrcd));
  number = adapter().nic().add_xrc_target({xrcd->members->domain, &queue, &cq->queue});
}

Srq::~Srq() {
  abi().entry.close();
  if (strict::Auditor* auditor = adapter().auditor()) auditor->forget(queue);
  if (xrcd) adapter().nic().remove_xrc_target(number);
}

void add_srq_operations(verbs_context& operations) {
  operations.create_srq_ex = create_srq_ex;
  operations.post_srq_ops = post_srq_ops;
  operations.get_srq_num = get_srq_num;
}

}  // namespace urnic::verbs

using namespace urnic;
using namespace urnic::verbs;

URNIC_EXPORT ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* attributes) {
  return pointer_call(__func__, [&] {
    ibv_srq_init_attr_ex wanted = extend(required(attributes, "srq_init_attr"), pd);
    ibv_srq* srq = create(object_of<Pd>(pd).context(), wanted);
    attributes->attr = wanted.attr;
    return srq;
  });
}

URNIC_EXPORT int ibv_modify_srq(ibv_srq* srq, ibv_srq_attr* attributes, int mask) {
  return status_call(__func__, [&] {
    Srq& modified = object_of<Srq>(srq);
    core::ReceiveQueue& queue = modified.queue;
    const Context& context = modified.context();
    ibv_srq_attr& wanted = required(attributes, "srq_attr");
    if ((mask & IBV_SRQ_MAX_WR) != 0) context.profile().require(core::Feature::resize);
    require_known_bits("srq_attr_mask", static_cast<unsigned>(mask),
                       IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT);
    const uint32_t depth =
        (mask & IBV_SRQ_MAX_WR) != 0 ? checked_depth(context, wanted.max_wr) : queue.depth();
    const uint32_t limit = (mask & IBV_SRQ_LIMIT) != 0 ? wanted.srq_limit : queue.limit();
    base::require_at_most("srq_limit", limit, depth);
    if (depth != queue.depth()) queue.resize(depth);
    queue.set_limit(limit);
    if ((mask & IBV_SRQ_MAX_WR) != 0) wanted.max_wr = depth;
  });
}

URNIC_EXPORT int ibv_query_srq(ibv_srq* srq, ibv_srq_attr* attributes) {
  return status_call(__func__, [&] {
    const core::ReceiveQueue& queue = object_of<Srq>(srq).queue;
    required(attributes, "srq_attr") = {queue.depth(), queue.max_sges(), queue.limit()};
  });
}

URNIC_EXPORT int ibv_destroy_srq(ibv_srq* srq) { return destroy_call<Srq>(__func__, srq); }
