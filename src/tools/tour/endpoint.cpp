#include "tools/tour/endpoint.hpp"

#include <arpa/inet.h>
#include <sys/socket.h>

#include <chrono>
#include <system_error>
#include <thread>

namespace urnic::tour {
namespace {

using namespace std::chrono_literals;

// These, and ibv_wr_flush, are newer than Debian 12's header.
constexpr unsigned access_flush_global = 1U << 8;
constexpr uint64_t qp_with_flush = 1U << 11;
using PostFlush = void (*)(ibv_qp_ex*, uint32_t rkey, uint64_t address, size_t length,
                           uint8_t placement, uint8_t level);

constexpr unsigned remote_access =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
constexpr uint32_t first_psn = 100;
constexpr uint32_t immediate = 0xcafe;
constexpr uint64_t not_a_lesson = lessons.size();

// 69 seconds, so that a busy machine adds no resends to the lessons.
constexpr uint8_t timeout_exponent = 24;
// 41 ms
constexpr uint8_t rnr_timer_code = 24;

template <typename Object>
Object* checked(Object* object, const char* what) {
  check(object != nullptr ? 0 : -1, what);
  return object;
}

ibv_context* open_device() {
  ibv_device** devices = checked(ibv_get_device_list(nullptr), "ibv_get_device_list");
  ibv_context* context = ibv_open_device(checked(devices[0], "ibv_get_device_list"));
  ibv_free_device_list(devices);
  return checked(context, "ibv_open_device");
}

PostFlush flush_of(const ibv_qp_ex* qp) {
  PostFlush flush = nullptr;
  const size_t offset = offsetof(ibv_qp_ex, wr_atomic_write) + sizeof qp->wr_atomic_write;
  std::memcpy(&flush, reinterpret_cast<const std::byte*>(qp) + offset, sizeof flush);
  return flush;
}

}  // namespace

void check(int status, const char* what) {
  if (status != 0)
    throw std::system_error(status > 0 ? status : errno, std::generic_category(), what);
}

Endpoint::Endpoint(int socket)
    : socket_(socket),
      buffer_(buffer_bytes / sizeof(uint64_t)),
      context_(open_device()),
      domain_(checked(ibv_alloc_pd(context_), "ibv_alloc_pd")),
      cq_(checked(ibv_create_cq(context_, 16, nullptr, nullptr, 0), "ibv_create_cq")),
      region_(checked(
          ibv_reg_mr_iova2(
              domain_, buffer_.data(), buffer_bytes, address_of(buffer_.data()),
              remote_access | access_flush_global | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND),
          "ibv_reg_mr")),
      window_(checked(ibv_alloc_mw(domain_, IBV_MW_TYPE_2), "ibv_alloc_mw")) {}

template <typename Value>
Value Endpoint::exchange(const Value& ours) const {
  Value theirs{};
  if (send(socket_, &ours, sizeof ours, MSG_NOSIGNAL) != sizeof ours ||
      recv(socket_, &theirs, sizeof theirs, MSG_WAITALL) != sizeof theirs) {
    throw std::runtime_error("the other side has gone");
  }
  return theirs;
}

void Endpoint::barrier() const { exchange('\0'); }

void Endpoint::connect() {
  ibv_qp_init_attr_ex wanted{.send_cq = cq_,
                             .recv_cq = cq_,
                             .cap = {4, 4, 1, 1, 0},
                             .qp_type = IBV_QPT_RC,
                             .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                             .pd = domain_};
  wanted.send_ops_flags = qp_with_flush | IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM |
                          IBV_QP_EX_WITH_SEND_WITH_INV | IBV_QP_EX_WITH_RDMA_WRITE |
                          IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ |
                          IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD |
                          IBV_QP_EX_WITH_ATOMIC_WRITE | IBV_QP_EX_WITH_BIND_MW;
  qp_ = checked(ibv_create_qp_ex(context_, &wanted), "ibv_create_qp_ex");

  ConnectionInfo info{
      {}, address_of(buffer_.data()), region_->rkey, ibv_inc_rkey(window_->rkey), qp_->qp_num};
  check(ibv_query_gid(context_, 1, 0, &info.gid), "ibv_query_gid");
  peer_ = exchange(info);
  move_to(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  move_to(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  move_to(IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                           IBV_QP_MAX_QP_RD_ATOMIC);
}

void Endpoint::move_to(ibv_qp_state state, int mask) const {
  static_assert(mtu_bytes == 1024);
  ibv_qp_attr values{
      .qp_state = state,
      .path_mtu = IBV_MTU_1024,
      .rq_psn = first_psn,
      .sq_psn = first_psn,
      .dest_qp_num = peer_.qpn,
      .qp_access_flags = remote_access,
      .ah_attr = {.grh = {.dgid = peer_.gid, .hop_limit = 64}, .is_global = 1, .port_num = 1},
      .max_rd_atomic = 4,
      .max_dest_rd_atomic = 4,
      .min_rnr_timer = rnr_timer_code,
      .port_num = 1,
      .timeout = timeout_exponent,
      .retry_cnt = 7,
      .rnr_retry = 7};
  check(ibv_modify_qp(qp_, &values, IBV_QP_STATE | mask), "ibv_modify_qp");
}

void Endpoint::post(const Lesson& lesson, uint64_t wr_id) {
  const uint32_t rkey = peer_.rkey;
  const uint64_t target =
      peer_.address +
      (lesson.error == InjectedError::bad_range ? buffer_bytes - lesson.bytes / 2 : 0);
  ibv_qp_ex* qp = ibv_qp_to_qp_ex(qp_);
  ibv_wr_start(qp);
  qp->wr_id = wr_id;
  qp->wr_flags = IBV_SEND_SIGNALED;
  switch (lesson.operation) {
    case Operation::send:
      if (lesson.tag == Tag::none) ibv_wr_send(qp);
      if (lesson.tag == Tag::immediate) ibv_wr_send_imm(qp, htonl(immediate));
      if (lesson.tag == Tag::invalidate) ibv_wr_send_inv(qp, peer_.window_rkey);
      break;
    case Operation::write:
      if (lesson.tag == Tag::none) ibv_wr_rdma_write(qp, rkey, target);
      if (lesson.tag == Tag::immediate) ibv_wr_rdma_write_imm(qp, rkey, target, htonl(immediate));
      break;
    case Operation::read: ibv_wr_rdma_read(qp, rkey, target); break;
    case Operation::fetch_add: ibv_wr_atomic_fetch_add(qp, rkey, target, 5); break;
    case Operation::compare_swap: ibv_wr_atomic_cmp_swp(qp, rkey, target, 5, 42); break;
    case Operation::atomic_write: ibv_wr_atomic_write(qp, rkey, target, buffer_.data()); break;
    case Operation::flush:
      flush_of(qp)(qp, rkey, target, lesson.bytes, FlushScope::visibility, 0);
      break;
  }
  if (lesson.operation != Operation::atomic_write && lesson.operation != Operation::flush) {
    ibv_wr_set_sge(qp, region_->lkey, address_of(buffer_.data()), lesson.bytes);
  }
  check(ibv_wr_complete(qp), "ibv_wr_complete");
}

void Endpoint::post_receive() {
  ibv_sge whole{address_of(buffer_.data()), buffer_bytes, region_->lkey};
  ibv_recv_wr request{1, nullptr, &whole, 1};
  ibv_recv_wr* bad = nullptr;
  check(ibv_post_recv(qp_, &request, &bad), "ibv_post_recv");
}

void Endpoint::bind_window() {
  const ibv_mw_bind_info range{region_, address_of(buffer_.data()), buffer_bytes,
                               IBV_ACCESS_REMOTE_READ};
  ibv_qp_ex* qp = ibv_qp_to_qp_ex(qp_);
  ibv_wr_start(qp);
  qp->wr_id = not_a_lesson;
  qp->wr_flags = IBV_SEND_SIGNALED;
  ibv_wr_bind_mw(qp, window_, ibv_inc_rkey(window_->rkey), &range);
  check(ibv_wr_complete(qp), "ibv_wr_complete");
  check(await_completion() == IBV_WC_SUCCESS ? 0 : EIO, "the window's bind");
}

void Endpoint::expect_no_completion() const {
  // A poll reads an idle socket only occasionally.
  for (int polls = 0; polls < 2000; ++polls) {
    ibv_wc completion{};
    check(ibv_poll_cq(cq_, 1, &completion) == 0 ? 0 : EIO, "ibv_poll_cq");
  }
}

ibv_wc_status Endpoint::await_completion() const {
  const auto deadline = std::chrono::steady_clock::now() + 60s;
  ibv_wc completion{};
  while (ibv_poll_cq(cq_, 1, &completion) != 1) {
    check(std::chrono::steady_clock::now() < deadline ? 0 : ETIMEDOUT, "ibv_poll_cq");
    std::this_thread::yield();
  }
  return completion.status;
}

}  // namespace urnic::tour
