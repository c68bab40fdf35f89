// The short path of posting, which takes only the lock of the QP's shard.
#include "adapter/abi/verbs/address_handle.hpp"
#include "adapter/abi/verbs/posting.hpp"
#include "adapter/abi/verbs/work_opcodes.hpp"
#include "adapter/transport/direct/engine/short_path.hpp"
#include "adapter/transport/path_selector.hpp"

namespace urnic::verbs {
namespace {

using Posted = direct::Requester::Posted;

// The program has often just stored one field. A wider load would have to wait for that store, and
// so for the earlier ones to the ring, whose lines may still be on their way from another core.
template <typename Field>
Field load_alone(const Field& field) {
  return *static_cast<const volatile Field*>(&field);
}

template <typename WorkRequest>
bool has_one_sge(const WorkRequest& request) {
  return request.num_sge == 1 && request.sg_list != nullptr;
}

// `code` is the request's opcode, and at most IBV_WR_RDMA_READ.
[[gnu::always_inline]] inline bool is_usual(const QpAbi& qp, const ibv_send_wr& from,
                                            uint32_t code) {
  return (qp.qp->short_opcodes() >> code & 1) != 0 && has_one_sge(from) &&
         (from.send_flags & IBV_SEND_FENCE) == 0;
}

[[gnu::always_inline]] inline core::ShortRequest work_of(const QpAbi& qp, const ibv_send_wr& from,
                                                         uint32_t code, bool is_inline) {
  const WorkOpcode& opcode = work_opcodes[code];
  const bool is_send = opcode.operation == Operation::send;
  const bool has_immediate = opcode.tag == Tag::immediate;
  const auto flags = static_cast<uint8_t>(
      (from.send_flags | qp.forced_flags) &
      (IBV_SEND_SIGNALED | (is_send || has_immediate ? IBV_SEND_SOLICITED : 0)));
  return {.wr_id = from.wr_id,
          .request = {.operation = opcode.operation,
                      .tag_kind = opcode.tag,
                      .solicited = (flags & IBV_SEND_SOLICITED) != 0,
                      .tag = has_immediate ? ntohl(from.imm_data) : 0,
                      .length = load_alone(from.sg_list->length),
                      .rkey = Key{is_send ? 0 : from.wr.rdma.rkey},
                      .address = is_send ? 0 : from.wr.rdma.remote_addr},
          .local_address = from.sg_list->addr,
          .lkey = Key{from.sg_list->lkey},
          .signalled = (flags & IBV_SEND_SIGNALED) != 0,
          .is_inline = is_inline && code != IBV_WR_RDMA_READ,
          .flags = flags};
}

bool asks_for_inline(const ibv_send_wr& request) {
  return (request.send_flags & IBV_SEND_INLINE) != 0;
}

direct::Requester* requester_of(const QpAbi& qp) {
  return transport::PathSelector::of(*qp.qp).direct_requester();
}

// A list, a request for the wire, or one that has to wait for room or for the lock, is staged whole
// and then sent as far as it goes.
[[gnu::noinline]] bool post_through_queue(QpAbi& qp, const ibv_send_wr& first) {
  base::Lock* lock = qp.sends.enter();
  if (lock == nullptr) return false;
  direct::Requester* requester = requester_of(qp);
  transport::PathSelector& selector = transport::PathSelector::of(*qp.qp);
  bool is_staged = requester != nullptr ? requester->is_ready() : selector.takes_short();
  for (const ibv_send_wr* request = &first; is_staged && request != nullptr;
       request = request->next)
    is_staged = stage_short(qp, *request);
  if (!is_staged) qp.qp->sends().discard_staged();
  if (is_staged) qp.qp->sends().commit_short();
  const bool needs_doorbell =
      is_staged && !(requester != nullptr ? requester->send_committed() : selector.send_short());
  lock->unlock();
  if (needs_doorbell) {
    status_call("ibv_post_send", [&] {
      const Qp& owner = queue_of<Qp>(&qp);
      owner.qp().transport().ring_doorbell();
      owner.adapter().progress().finish_call();
    });
  }
  return is_staged;
}

// Each of these has the signature of ibv_post_send, so that one ends by jumping to the next.
// `General` takes what the short path declines.
template <auto General>
struct Posting {
  static QpAbi& abi_of(ibv_qp* handle) { return *reinterpret_cast<QpAbi*>(handle); }

  [[gnu::noinline]] static int queued(ibv_qp* handle, ibv_send_wr* first, ibv_send_wr** bad) {
    return post_through_queue(abi_of(handle), *first) ? 0 : General(handle, first, bad);
  }

  // One copy for each kind of request lets the compiler drop all that the kind does not need.
  template <ibv_wr_opcode Code, bool IsInline>
  [[gnu::flatten]] static int connected(ibv_qp* handle, ibv_send_wr* request, ibv_send_wr** bad) {
    QpAbi& qp = abi_of(handle);
    base::Lock* lock = qp.sends.try_enter();
    if (lock == nullptr) [[unlikely]]
      return queued(handle, request, bad);
    direct::Requester* requester = requester_of(qp);
    Posted posted = requester != nullptr ? Posted::declined : Posted::must_queue;
    if (requester != nullptr && is_usual(qp, *request, Code)) [[likely]]
      posted = requester->post_short(work_of(qp, *request, Code, IsInline));
    lock->unlock();
    if (posted == Posted::done) [[likely]]
      return 0;
    return (posted == Posted::must_queue ? queued : General)(handle, request, bad);
  }

  template <ibv_wr_opcode Code, bool IsInline>
  [[gnu::noinline, gnu::flatten]] static int datagram(ibv_qp* handle, ibv_send_wr* request,
                                                      ibv_send_wr** bad) {
    using enum direct::DatagramSender::Posted;
    QpAbi& qp = abi_of(handle);
    base::Lock* lock = qp.sends.enter();
    if (lock == nullptr) [[unlikely]]
      return General(handle, request, bad);
    direct::DatagramSender* sender = transport::PathSelector::of(*qp.qp).datagram_sender();
    const Ah* ah = Ah::find(request->wr.ud.ah);
    auto posted = declined;
    if (sender != nullptr && ah != nullptr && is_usual(qp, *request, Code)) [[likely]] {
      posted = sender->post_short(work_of(qp, *request, Code, IsInline), ah->path,
                                  Qpn{request->wr.ud.remote_qpn & mask_24_bits},
                                  request->wr.ud.remote_qkey);
    }
    lock->unlock();
    if (posted == done) [[likely]]
      return 0;
    return (posted == again ? any : General)(handle, request, bad);
  }

  template <bool IsInline>
  static constexpr std::array connected_by_opcode{
      connected<IBV_WR_RDMA_WRITE, IsInline>, connected<IBV_WR_RDMA_WRITE_WITH_IMM, IsInline>,
      connected<IBV_WR_SEND, IsInline>, connected<IBV_WR_SEND_WITH_IMM, IsInline>,
      connected<IBV_WR_RDMA_READ, false>};

  template <bool IsInline>
  [[gnu::always_inline]] static int single(ibv_qp* handle, ibv_send_wr* request,
                                           ibv_send_wr** bad) {
    const uint32_t code = opcode_number(*request);
    if (handle->qp_type != IBV_QPT_UD && code <= IBV_WR_RDMA_READ) [[likely]]
      return connected_by_opcode<IsInline>[code](handle, request, bad);
    if (code == IBV_WR_SEND) return datagram<IBV_WR_SEND, IsInline>(handle, request, bad);
    if (code == IBV_WR_SEND_WITH_IMM)
      return datagram<IBV_WR_SEND_WITH_IMM, IsInline>(handle, request, bad);
    return General(handle, request, bad);
  }

  [[gnu::noinline]] static int any(ibv_qp* handle, ibv_send_wr* first, ibv_send_wr** bad) {
    if (!Qp::is_handle(handle) || first == nullptr) [[unlikely]]
      return General(handle, first, bad);
    if (first->next != nullptr) [[unlikely]]
      return queued(handle, first, bad);
    return asks_for_inline(*first) ? single<true>(handle, first, bad)
                                   : single<false>(handle, first, bad);
  }
};

// The rest of a list of receives, with a lock that may have to be waited for.
template <auto General, typename Handle, typename GetQueue>
[[gnu::noinline]] int post_receives(Handle* handle, ibv_recv_wr* request, ibv_recv_wr** bad,
                                    ShardEntry& entry, GetQueue get_queue) {
  if (base::Lock* lock = entry.enter()) {
    core::ReceiveQueue* queue = get_queue();
    while (request != nullptr && queue != nullptr && post_short(*queue, *request))
      request = request->next;
    lock->unlock();
    if (request == nullptr) return 0;
  }
  return General(handle, request, bad);
}

// A lone receive makes no call, and so saves no register.
template <auto General, typename Handle, typename GetQueue>
[[gnu::always_inline]] inline int post_receive(Handle* handle, ibv_recv_wr* request,
                                               ibv_recv_wr** bad, ShardEntry& entry,
                                               GetQueue get_queue) {
  base::Lock* lock = request != nullptr && request->next == nullptr ? entry.try_enter() : nullptr;
  if (lock == nullptr) [[unlikely]]
    return post_receives<General>(handle, request, bad, entry, get_queue);
  core::ReceiveQueue* queue = get_queue();
  if (queue != nullptr && post_short(*queue, *request)) [[likely]] {
    lock->unlock();
    return 0;
  }
  lock->unlock();
  return General(handle, request, bad);
}

[[gnu::flatten]] int post_recv(ibv_qp* handle, ibv_recv_wr* first, ibv_recv_wr** bad) {
  if (!Qp::is_handle(handle)) [[unlikely]]
    return post_recv_general(handle, first, bad);
  auto& qp = *reinterpret_cast<QpAbi*>(handle);
  return post_receive<post_recv_general>(handle, first, bad, qp.receives,
                                         [&qp] { return qp.qp->short_receives(); });
}

[[gnu::flatten]] int post_srq_recv(ibv_srq* handle, ibv_recv_wr* first, ibv_recv_wr** bad) {
  if (!Srq::is_handle(handle)) [[unlikely]]
    return post_srq_recv_general(handle, first, bad);
  auto& srq = *static_cast<SrqAbi*>(handle);
  return post_receive<post_srq_recv_general>(handle, first, bad, srq.entry,
                                             [&srq] { return srq.queue; });
}

int decline(ibv_qp* /*handle*/, ibv_send_wr* /*first*/, ibv_send_wr** /*bad*/) { return -1; }

}  // namespace

bool post_short(QpAbi& qp, ibv_send_wr& first) {
  return Posting<decline>::any(&qp.extended.qp_base, &first, nullptr) == 0;
}

[[gnu::flatten]] bool stage_short(const QpAbi& qp, const ibv_send_wr& request) {
  const uint32_t code = opcode_number(request);
  return code <= IBV_WR_RDMA_READ && qp.qp->service() != Service::ud &&
         is_usual(qp, request, code) &&
         qp.qp->sends().stage_short(work_of(qp, request, code, asks_for_inline(request)));
}

bool post_short(core::ReceiveQueue& queue, const ibv_recv_wr& request) {
  return has_one_sge(request) && queue.post_short(request.wr_id, *request.sg_list);
}

void add_post_operations(verbs_context& operations) {
  operations.context.ops.post_send = Posting<post_send_general>::any;
  operations.context.ops.post_recv = post_recv;
  operations.context.ops.post_srq_recv = post_srq_recv;
  operations.context.ops.bind_mw = bind_mw;
}

}  // namespace urnic::verbs
