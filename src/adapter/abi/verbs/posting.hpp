// Posting work requests. The short path comes first, and the general path takes what it declines.
#pragma once

#include "adapter/abi/verbs/queue_pair.hpp"

namespace urnic::verbs {

// The short path, in short_posting.cpp. Called with no lock, it posts all of a list or none of it.
bool post_short(QpAbi& qp, ibv_send_wr& first);
// These two need a lock. They return false, having done nothing, if the request is not a usual one.
bool stage_short(const QpAbi& qp, const ibv_send_wr& request);
bool post_short(core::ReceiveQueue& queue, const ibv_recv_wr& request);

// The general path, in posting.cpp.
[[gnu::noinline]] int post_send_general(ibv_qp* handle, ibv_send_wr* first, ibv_send_wr** bad);
[[gnu::noinline]] int post_recv_general(ibv_qp* handle, ibv_recv_wr* first, ibv_recv_wr** bad);
[[gnu::noinline]] int post_srq_recv_general(ibv_srq* handle, ibv_recv_wr* first, ibv_recv_wr** bad);
int bind_mw(ibv_qp* handle, ibv_mw* window, ibv_mw_bind* bind);
// Checks a request and adds it to the staged ones. A FLUSH's range does not fit in an ibv_send_wr.
void stage_request(Qp& qp, const ibv_send_wr& request, const FlushRange* flush = nullptr);
// Commits the staged WQEs, and runs the transports.
void commit_requests(Qp& qp);

}  // namespace urnic::verbs
