#include "support/node.hpp"

#include <poll.h>
#include <sys/mman.h>

#include <cstring>
#include <system_error>
#include <thread>
#include <utility>

#include "support/cm_link.hpp"

namespace urnic::test {
namespace {

constexpr auto completion_timeout = 90s;

bool sleeps_on_channel() {
  static const char* const mode = std::getenv("URNIC_TEST_WAIT");
  return mode != nullptr && std::string_view(mode) == "channel";
}

ibv_wc required(const std::optional<ibv_wc>& completion) {
  if (!completion) throw std::runtime_error("no completion came");
  return *completion;
}

uint64_t pattern_word(uint64_t seed, size_t index) {
  const uint64_t mixed = (seed * 0x9e3779b97f4a7c15 + index + 1) * 0xbf58476d1ce4e5b9;
  return mixed ^ mixed >> 29;
}

bool is_atomic(ibv_wr_opcode opcode) {
  return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

}  // namespace

void check(int status, std::string_view what) {
  if (status != 0) {
    throw std::system_error(status > 0 ? status : errno, std::generic_category(),
                            std::string(what));
  }
}

void fill_pattern(std::span<uint8_t> bytes, uint64_t seed) {
  for (size_t at = 0; at < bytes.size(); at += 8) {
    const uint64_t word = pattern_word(seed, at);
    std::memcpy(bytes.data() + at, &word, std::min<size_t>(8, bytes.size() - at));
  }
}

bool has_pattern(std::span<const uint8_t> bytes, uint64_t seed) {
  for (size_t at = 0; at < bytes.size(); at += 8) {
    const uint64_t word = pattern_word(seed, at);
    if (std::memcmp(bytes.data() + at, &word, std::min<size_t>(8, bytes.size() - at)) != 0)
      return false;
  }
  return true;
}

bool eventually(const std::function<bool()>& condition, std::chrono::milliseconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (!condition()) {
    if (std::chrono::steady_clock::now() >= deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

bool is_iwarp() {
  ibv_device** devices = check(ibv_get_device_list(nullptr), "ibv_get_device_list");
  const bool says_so = check(devices[0], "no RDMA device")->transport_type == IBV_TRANSPORT_IWARP;
  ibv_free_device_list(devices);
  return says_so;
}

ibv_context* open_device(int place) {
  int count = 0;
  ibv_device** devices = check(ibv_get_device_list(&count), "ibv_get_device_list");
  check(place < count ? 0 : ENODEV, "no RDMA device");
  ibv_context* context = ibv_open_device(devices[place]);
  ibv_free_device_list(devices);
  return check(context, "ibv_open_device");
}

uint8_t* map_memory(size_t length) {
  void* start = mmap(nullptr, length, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  check(start == MAP_FAILED ? -1 : 0, "mmap");  // NOLINT(performance-no-int-to-ptr)
  return static_cast<uint8_t*>(start);
}

bool is_readable(int descriptor, std::chrono::milliseconds timeout) {
  pollfd wanted{descriptor, POLLIN, 0};
  return ::poll(&wanted, 1, static_cast<int>(timeout.count())) == 1;
}

Node::Node(const Setup& setup)
    : setup(setup),
      context(open_device(setup.device)),
      pd(check(ibv_alloc_pd(context), "ibv_alloc_pd")),
      channel(check(ibv_create_comp_channel(context), "ibv_create_comp_channel")),
      cq(check(ibv_create_cq(context, setup.cq_entries, this, channel, 0), "ibv_create_cq")),
      buffer(map_memory(setup.buffer_bytes)),
      mr(register_memory(buffer, setup.buffer_bytes, setup.access)) {
  if (setup.shares_receives) {
    ibv_srq_init_attr wanted{nullptr, {setup.capacity.max_recv_wr, setup.capacity.max_recv_sge, 0}};
    srq = check(ibv_create_srq(pd, &wanted), "ibv_create_srq");
  }
  qp = create_qp();
}

Node::~Node() {
  link_.reset();
  ibv_close_device(context);
  munmap(buffer, setup.buffer_bytes);
}

ibv_qp* Node::create_qp() const {
  ibv_qp_init_attr_ex wanted{
      nullptr, cq, cq, srq, setup.capacity, setup.type, 0, IBV_QP_INIT_ATTR_PD, pd};
  if (setup.send_ops != 0) wanted.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  wanted.send_ops_flags = setup.send_ops;
  return check(ibv_create_qp_ex(context, &wanted), "ibv_create_qp");
}

ibv_mr* Node::register_memory(void* start, size_t length, unsigned access) const {
  return check(ibv_reg_mr_iova2(pd, start, length, reinterpret_cast<uintptr_t>(start), access),
               "ibv_reg_mr");
}

QpInfo Node::qp_info() const {
  ibv_port_attr port{};
  check(ibv_query_port(context, 1, &port), "ibv_query_port");
  QpInfo info{
      {}, reinterpret_cast<uintptr_t>(buffer), mr->rkey, qp->qp_num, setup.psn, port.active_mtu};
  check(ibv_query_gid(context, 1, setup.gid_index, &info.gid), "ibv_query_gid");
  if (is_iwarp()) {
    info.port = link().port();
    info.is_connecting = link().is_connecting();
  }
  return info;
}

CmLink& Node::link() const {
  if (!link_) link_ = std::make_unique<CmLink>();
  return *link_;
}

// The side that gets here first connects, and the other accepts.
void Node::connect_through_cm(const Tuning& tuning) {
  if (peer.is_connecting) return link().accept(qp, tuning.read_depth);
  link().connect(qp, peer.gid, peer.port, tuning.read_depth);
  if (peer.port != link().port() || peer.qpn != qp->qp_num) return;
  loopback_qp_ = create_qp();
  link().accept(loopback_qp_, tuning.read_depth);
}

ibv_ah_attr Node::address_of(const ibv_gid& gid) const {
  return {
      .grh = {gid, 0, static_cast<uint8_t>(setup.gid_index), 64, 0}, .is_global = 1, .port_num = 1};
}

void Node::connect(const QpInfo& other, const Tuning& tuning, ibv_qp_state up_to) {
  peer = other;
  ibv_qp_attr values{.path_mtu = std::min({tuning.mtu, other.mtu, qp_info().mtu}),
                     .qkey = test_qkey,
                     .rq_psn = other.psn,
                     .sq_psn = setup.psn,
                     .dest_qp_num = other.qpn,
                     .qp_access_flags = tuning.access,
                     .ah_attr = address_of(other.gid),
                     .max_rd_atomic = tuning.read_depth,
                     .max_dest_rd_atomic = tuning.read_depth,
                     .min_rnr_timer = tuning.rnr_timer,
                     .port_num = 1,
                     .timeout = tuning.timeout,
                     .retry_cnt = tuning.retries,
                     .rnr_retry = tuning.rnr_retries};
  const auto step = [&](ibv_qp_state to, int mask) {
    values.qp_state = to;
    if (state() < to && to <= up_to)
      check(ibv_modify_qp(qp, &values, IBV_QP_STATE | mask), "ibv_modify_qp");
  };
  const ibv_qp_type type = qp->qp_type;
  const bool is_datagram = type == IBV_QPT_UD;
  const int path = is_datagram ? 0 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
  const int responder_mask = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  const int requester_mask =
      IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  step(IBV_QPS_INIT,
       IBV_QP_PKEY_INDEX | IBV_QP_PORT | (is_datagram ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS));
  if (is_iwarp() && up_to > IBV_QPS_INIT) return connect_through_cm(tuning);
  step(IBV_QPS_RTR, path | (type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV ? responder_mask : 0));
  step(IBV_QPS_RTS,
       IBV_QP_SQ_PSN | (type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND ? requester_mask : 0));
  if (is_datagram) ah = check(ibv_create_ah(pd, &values.ah_attr), "ibv_create_ah");
}

int Node::move_to(ibv_qp_state state) const {
  if (state == IBV_QPS_RESET) *outstanding = 0;
  ibv_qp_attr values{.qp_state = state};
  return ibv_modify_qp(qp, &values, IBV_QP_STATE);
}

ibv_qp_state Node::state() const {
  ibv_qp_attr values{};
  ibv_qp_init_attr initial{};
  check(ibv_query_qp(qp, &values, IBV_QP_STATE, &initial), "ibv_query_qp");
  return values.qp_state;
}

ibv_sge Node::sge(uint64_t offset, uint32_t length) const {
  return {reinterpret_cast<uintptr_t>(buffer) + offset, length, mr->lkey};
}

int Node::try_post(const WorkRequest& work, const Edit& edit) const {
  if (link_) link_->finish_connect();
  ibv_sge piece = sge(work.offset, work.length);
  ibv_send_wr request{work.id, nullptr, &piece, 1, work.opcode, work.flags, {work.tag}};
  if (qp->qp_type == IBV_QPT_UD) {
    request.wr.ud = {ah, peer.qpn, test_qkey};
  } else if (is_atomic(work.opcode)) {
    request.wr.atomic = {peer.address + work.remote_offset, work.compare_add, work.swap, peer.rkey};
  } else {
    request.wr.rdma = {peer.address + work.remote_offset, peer.rkey};
  }
  if (edit) edit(request);
  ibv_send_wr* bad = nullptr;
  const int signalled = (request.send_flags & IBV_SEND_SIGNALED) != 0 ? 1 : 0;
  *outstanding += signalled;
  const int error = ibv_post_send(qp, &request, &bad);
  if (error != 0) *outstanding -= signalled;
  return error;
}

void Node::post(const WorkRequest& work, const Edit& edit) const {
  check(try_post(work, edit), "ibv_post_send");
}

ibv_wc_status Node::run(const WorkRequest& work, const Edit& edit) const {
  post(work, edit);
  const ibv_wc completion = poll();
  if (!link_) return completion.status;
  const bool may_be_in_flight =
      completion.status == IBV_WC_SUCCESS &&
      (completion.opcode == IBV_WC_SEND || completion.opcode == IBV_WC_RDMA_WRITE);
  return may_be_in_flight ? confirm_delivery() : status_from_async_event(completion);
}

ibv_wc_status Node::confirm_delivery() const {
  constexpr uint64_t id = 0xc0ff12;
  if (!link_) return IBV_WC_SUCCESS;
  std::deque<ibv_wc> others = std::exchange(early_completions_, {});
  post({.opcode = IBV_WR_RDMA_READ, .length = 0, .id = id});
  ibv_wc completion = poll();
  for (; completion.wr_id != id; completion = poll()) others.push_back(completion);
  early_completions_ = std::move(others);
  return status_from_async_event(completion);
}

ibv_wc_status Node::status_from_async_event(const ibv_wc& completion) const {
  const auto cause = completion.status == IBV_WC_WR_FLUSH_ERR ? try_event(0ms) : std::nullopt;
  if (!cause) return completion.status;
  if (cause->event_type == IBV_EVENT_QP_ACCESS_ERR) return IBV_WC_REM_ACCESS_ERR;
  return cause->event_type == IBV_EVENT_QP_REQ_ERR ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_REM_OP_ERR;
}

int Node::try_receive(std::vector<ibv_sge> sges, uint64_t id) const {
  ibv_recv_wr request{id, nullptr, sges.data(), static_cast<int>(sges.size())};
  ibv_recv_wr* bad = nullptr;
  return srq != nullptr ? ibv_post_srq_recv(srq, &request, &bad)
                        : ibv_post_recv(qp, &request, &bad);
}

void Node::receive(uint32_t length, uint64_t offset, uint64_t id) const {
  check(try_receive({sge(offset, length)}, id), "ibv_post_recv");
}

std::optional<ibv_wc> Node::try_poll(std::chrono::milliseconds timeout) const {
  if (!early_completions_.empty()) {
    const ibv_wc oldest = early_completions_.front();
    early_completions_.pop_front();
    return oldest;
  }
  return next_from_cq(timeout);
}

ibv_wc Node::poll() const { return required(try_poll(completion_timeout)); }

void Node::wait_for_outstanding_requests() const {
  while (*outstanding > 0) early_completions_.push_back(required(next_from_cq(completion_timeout)));
}

void Node::busy_poll(std::chrono::milliseconds duration) const {
  while (const auto completion = next_from_cq(duration)) early_completions_.push_back(*completion);
}

std::optional<ibv_wc> Node::next_from_cq(std::chrono::milliseconds timeout) const {
  ibv_wc completion{};
  if (!wait_on_cq([&] { return poll_cq(completion); }, timeout)) return std::nullopt;
  return completion;
}

bool Node::poll_cq(ibv_wc& completion) const {
  if (requester_outstanding != nullptr && *requester_outstanding > 0 && *outstanding == 0)
    return false;
  const int count = ibv_poll_cq(cq, 1, &completion);
  check(count < 0 ? -count : 0, "ibv_poll_cq");
  if (count == 0) return false;
  if (completion.status != IBV_WC_SUCCESS) {
    // A failed completion has no valid opcode, and its QP flushes all other requests.
    *outstanding = 0;
  } else if ((completion.opcode & IBV_WC_RECV) == 0 && *outstanding > 0) {
    --*outstanding;
  }
  return true;
}

bool Node::wait_on_cq(const std::function<bool()>& poll_once,
                      std::chrono::milliseconds timeout) const {
  if (!sleeps_on_channel()) return eventually(poll_once, timeout);
  // One event can stand for several threads' completions, so only one thread may sleep.
  const std::lock_guard lock(channel_mutex_);
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  // An event that is left from an earlier wait could stand in for a lost one.
  while (take_cq_event(0ms)) continue;
  for (;;) {
    check(ibv_req_notify_cq(cq, 0), "ibv_req_notify_cq");
    if (poll_once()) return true;
    const auto left = deadline - std::chrono::steady_clock::now();
    // There is no last poll after a timeout, since it would hide a lost event.
    if (!take_cq_event(std::max(0ms, std::chrono::ceil<std::chrono::milliseconds>(left))))
      return false;
  }
}

bool Node::take_cq_event(std::chrono::milliseconds timeout) const {
  if (!is_readable(channel->fd, timeout)) return false;
  ibv_cq* notified = nullptr;
  void* cq_context = nullptr;
  check(ibv_get_cq_event(channel, &notified, &cq_context), "ibv_get_cq_event");
  ibv_ack_cq_events(notified, 1);
  return true;
}

std::optional<ibv_async_event> Node::try_event(std::chrono::milliseconds timeout) const {
  if (!is_readable(context->async_fd, timeout)) return std::nullopt;
  ibv_async_event event{};
  check(ibv_get_async_event(context, &event), "ibv_get_async_event");
  ibv_ack_async_event(&event);
  return event;
}

ibv_event_type Node::event() const {
  const std::optional<ibv_async_event> next = try_event(20s);
  if (!next) throw std::runtime_error("no event came");
  const void* subject = next->element.qp;
  if (subject != qp && subject != cq && subject != srq && subject != loopback_qp_)
    throw std::runtime_error("the event names an object of another node");
  return next->event_type;
}

}  // namespace urnic::test
