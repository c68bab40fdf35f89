#include "zerocopy/transport/connection_manager.hpp"

#include <algorithm>

namespace urnic::zerocopy::detail {
namespace {

constexpr int max_read_depth = 8;
constexpr uint8_t retries = 7;
constexpr int cqes_per_poll = 16;

void require(int status, std::string_view action) {
  if (status != 0) throw Error(Status::peer_failed, cannot(action));
}

}  // namespace

ConnectionManager::ConnectionManager(Device& device, size_t rail, const Job& job,
                                     const Options& options, Link::Observer& observer)
    : device_(device), rail_(rail), job_(job), options_(options), observer_(observer) {}

Link& ConnectionManager::connect(Rank peer, const RankInfo& info) {
  if (links_.size() >= device_.max_links()) {
    throw Error(Status::no_memory, "the adapter's queues hold no more connections");
  }
  rdma_cm_id* id = nullptr;
  require(rdma_create_id(device_.cm_channel(), &id, nullptr, RDMA_PS_TCP), "create a connection");
  Link& link = links_.emplace_back(device_, observer_, CmId(id),
                                   Link::Ends{peer, rail_, info.rails[rail_], true});
  sockaddr_in6 destination{};
  std::memcpy(&destination, info.rails[rail_].listener.data(), sizeof destination);
  if (rdma_resolve_addr(id, device_.address().without_port().socket(),
                        reinterpret_cast<sockaddr*>(&destination),
                        static_cast<int>(options_.peer_timeout.count())) != 0) {
    link.end(cannot("resolve its address"));
  }
  return link;
}

bool ConnectionManager::awaits_cm_event() const {
  return !disconnecting_.empty() || !std::ranges::all_of(links_, &Link::has_begun);
}

bool ConnectionManager::poll_events() {
  bool worked = false;
  for (rdma_cm_event* taken = nullptr; rdma_get_cm_event(device_.cm_channel(), &taken) == 0;) {
    worked = true;
    const rdma_cm_event event = *taken;
    const bool is_request = event.event == RDMA_CM_EVENT_CONNECT_REQUEST;
    PrivateData data{};
    if (is_request && event.param.conn.private_data_len >= sizeof data) {
      std::memcpy(&data, event.param.conn.private_data, sizeof data);
    }
    rdma_ack_cm_event(taken);

    if (is_request) {
      on_request(CmId(event.id), data, event.param.conn);
    } else if (auto* link = static_cast<Link*>(event.id->context)) {
      on_event(*link, event.event);
    } else {
      std::erase_if(disconnecting_,
                    [&](const Disconnecting& one) { return one.id.get() == event.id; });
    }
  }
  return worked;
}

void ConnectionManager::on_event(Link& link, rdma_cm_event_type type) try {
  if (type == RDMA_CM_EVENT_DISCONNECTED) link.id()->context = nullptr;
  if (link.has_ended()) return;
  switch (type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      set_ack_timeout(link.id());
      return require(rdma_resolve_route(link.id(), static_cast<int>(options_.peer_timeout.count())),
                     "resolve the route to it");
    case RDMA_CM_EVENT_ROUTE_RESOLVED: {
      by_qpn_[link.create_qp()] = &link;
      const PrivateData data{job_.id(), protocol_magic, job_.self};
      rdma_conn_param param = conn_param();
      param.private_data = &data;
      param.private_data_len = sizeof data;
      return require(rdma_connect(link.id(), &param), "connect to it");
    }
    case RDMA_CM_EVENT_ESTABLISHED: return observer_.on_established(link);
    case RDMA_CM_EVENT_DISCONNECTED: return link.end("its connection ended without a goodbye");
    case RDMA_CM_EVENT_REJECTED: return link.end("it has ended, or accepts no more connections");
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR: return link.end("the adapter has no route to its address");
    case RDMA_CM_EVENT_ADDR_CHANGE:
    case RDMA_CM_EVENT_TIMEWAIT_EXIT: return;
    default: return link.end(std::string("its connection failed with ") + rdma_event_str(type));
  }
} catch (const Error& error) {
  link.end(error.what());
}

void ConnectionManager::on_request(CmId id, const PrivateData& data, rdma_conn_param offered) {
  const bool is_welcome =
      data.magic == protocol_magic && data.job == job_.id() && links_.size() < device_.max_links();
  const RankInfo* info = is_welcome ? observer_.accept(data.rank, rail_) : nullptr;
  if (info == nullptr) return void(rdma_reject(id.get(), nullptr, 0));
  Link& link = links_.emplace_back(device_, observer_, std::move(id),
                                   Link::Ends{data.rank, rail_, info->rails[rail_], false});
  observer_.on_accepted(link);
  try {
    set_ack_timeout(link.id());
    by_qpn_[link.create_qp()] = &link;
    rdma_conn_param param = conn_param();
    param.initiator_depth = std::min(param.initiator_depth, offered.initiator_depth);
    require(rdma_accept(link.id(), &param), "accept its connection");
  } catch (const Error& error) {
    link.end(error.what());
  }
}

// The ACK timeout is set so that all retries take about `peer_timeout`. iWARP has no such option.
void ConnectionManager::set_ack_timeout(rdma_cm_id* id) const {
  if (device_.is_iwarp()) return;
  constexpr std::chrono::nanoseconds unit(4096);
  const auto units = static_cast<uint64_t>(options_.peer_timeout / (retries + 1) / unit);
  auto exponent = static_cast<uint8_t>(std::clamp<uint64_t>(std::bit_width(units), 11, 32) - 1);
  rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &exponent, sizeof exponent);
}

// Credits ensure that a receive is always posted, so the RNR retry count is 0.
rdma_conn_param ConnectionManager::conn_param() const {
  const ibv_device_attr& limits = device_.limits();
  return {
      .responder_resources = static_cast<uint8_t>(std::min(limits.max_qp_rd_atom, max_read_depth)),
      .initiator_depth = static_cast<uint8_t>(std::min(limits.max_qp_init_rd_atom, max_read_depth)),
      .retry_count = retries,
      .rnr_retry_count = 0};
}

[[gnu::noinline]] void ConnectionManager::destroy_ended_links() {
  has_ended_links_ = false;
  for (auto next = links_.begin(); next != links_.end();) {
    const auto link = next++;
    if (!link->has_ended()) continue;
    destroy(*link);
    links_.erase(link);
  }
  device_.trim_slots();
}

[[gnu::flatten]] [[gnu::noinline]] bool ConnectionManager::poll_cq() {
  if (!consumed_.empty()) repost();
  std::array<ibv_wc, cqes_per_poll> cqes;
  const int count = ibv_poll_cq(device_.cq(), cqes.size(), cqes.data());
  if (count < 0)
    for (Link& link : links_) link.end("the completion queue failed");
  for (int index = 0; index < count; ++index) on_cqe(cqes[index]);
  return count > 0;
}

void ConnectionManager::on_cqe(const ibv_wc& cqe) {
  if (last_found_.first != cqe.qp_num || last_found_.second == nullptr) {
    const auto found = by_qpn_.find(cqe.qp_num);
    last_found_ = {cqe.qp_num, found != by_qpn_.end() ? found->second : nullptr};
  }
  Link* link = last_found_.second;
  Slot* slot = nullptr;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a receive's wr_id is its slot's address.
  if (!Link::is_send_cqe(cqe)) slot = reinterpret_cast<Slot*>(cqe.wr_id);
  if (slot != nullptr) consumed_.push_back({slot, link});
  if (link == nullptr) return;
  if (cqe.status != IBV_WC_SUCCESS) {
    return link->end(std::string("a request to it ended with \"") + ibv_wc_status_str(cqe.status) +
                     '"');
  }
  if (slot != nullptr) {
    link->on_receive_cqe(*slot, cqe.byte_len);
  } else {
    link->on_send_cqe(cqe);
  }
  observer_.on_writable(*link);
}

[[gnu::noinline]] void ConnectionManager::repost() {
  const bool is_shared = device_.srq() != nullptr;
  for (const auto [slot, link] : consumed_) {
    const bool is_alive = link != nullptr && !link->has_ended();
    try {
      if (is_shared || is_alive) device_.post_receive(slot, is_alive ? link->id()->qp : nullptr);
      if (is_alive) link->on_reposted();
    } catch (const Error& error) {
      if (is_alive) link->end(error.what());
    }
  }
  consumed_.clear();
}

void ConnectionManager::destroy(Link& link) {
  // This stops the QP. Its CQEs can still be polled.
  if (link.has_begun()) rdma_disconnect(link.id());
  while (poll_cq()) {
  }
  if (link.id()->qp != nullptr) by_qpn_.erase(link.id()->qp->qp_num);
  last_found_ = {};
  link.destroy_qp();
  // The QP's last CQEs must be polled before its QPN or its slots are reused.
  while (poll_cq()) {
  }
  for (Slot* slot : link.take_own_receives()) device_.free_slot(slot);

  observer_.on_destroyed(link);
  const bool awaits_confirmation = link.has_begun() && link.id()->context != nullptr;
  link.id()->context = nullptr;
  if (awaits_confirmation) disconnecting_.push_back({link.take_id(), Clock::now()});
}

void ConnectionManager::expire_disconnects(Time time) {
  std::erase_if(disconnecting_, [&](const Disconnecting& one) { return one.since < time; });
}

}  // namespace urnic::zerocopy::detail
