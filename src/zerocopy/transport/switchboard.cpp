#include "zerocopy/transport/switchboard.hpp"

#include <algorithm>

namespace urnic::zerocopy::detail {
namespace {

constexpr int max_read_depth = 8;
constexpr uint8_t retries = 7;
constexpr int completions_per_poll = 16;

void require(int status, std::string_view action) {
  if (status != 0) throw Error(Status::peer_failed, cannot(action));
}

}  // namespace

Switchboard::Switchboard(Device& device, const Roster& roster, const Options& options,
                         Link::Observer& observer)
    : device_(device), roster_(roster), options_(options), observer_(observer) {}

Link& Switchboard::dial(Rank peer) {
  if (links_.size() >= device_.max_links()) {
    throw Error(Status::no_memory, "the adapter's queues hold no more connections");
  }
  rdma_cm_id* id = nullptr;
  require(rdma_create_id(device_.events(), &id, nullptr, RDMA_PS_TCP), "create a connection");
  const Card& card = roster_.cards[peer];
  Link& link = links_.emplace_back(device_, observer_, has_ended_links_, CmId(id), peer, card);
  sockaddr_in6 destination{};
  std::memcpy(&destination, card.listener.data(), sizeof destination);
  if (rdma_resolve_addr(id, device_.address().without_port().socket(),
                        reinterpret_cast<sockaddr*>(&destination),
                        static_cast<int>(options_.peer_timeout.count())) != 0) {
    link.end(cannot("resolve its address"));
  }
  return link;
}

bool Switchboard::is_switching() const {
  return !parting_.empty() || !std::ranges::all_of(links_, &Link::has_begun);
}

bool Switchboard::poll_events() {
  bool worked = false;
  for (rdma_cm_event* taken = nullptr; rdma_get_cm_event(device_.events(), &taken) == 0;) {
    worked = true;
    const rdma_cm_event event = *taken;
    const bool is_request = event.event == RDMA_CM_EVENT_CONNECT_REQUEST;
    Knock knock{};
    if (is_request && event.param.conn.private_data_len >= sizeof knock) {
      std::memcpy(&knock, event.param.conn.private_data, sizeof knock);
    }
    rdma_ack_cm_event(taken);

    if (is_request) {
      on_request(CmId(event.id), knock, event.param.conn);
    } else if (auto* link = static_cast<Link*>(event.id->context)) {
      on_event(*link, event.event);
    } else {
      std::erase_if(parting_, [&](const Parting& one) { return one.id.get() == event.id; });
    }
  }
  return worked;
}

void Switchboard::on_event(Link& link, rdma_cm_event_type type) try {
  if (type == RDMA_CM_EVENT_DISCONNECTED) link.id()->context = nullptr;
  if (link.has_ended()) return;
  switch (type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
      set_ack_timeout(link.id());
      return require(rdma_resolve_route(link.id(), static_cast<int>(options_.peer_timeout.count())),
                     "resolve the route to it");
    case RDMA_CM_EVENT_ROUTE_RESOLVED: {
      by_qp_number_[link.create_queue_pair()] = &link;
      const Knock knock{roster_.job(), protocol_magic, roster_.rank};
      rdma_conn_param asked = terms();
      asked.private_data = &knock;
      asked.private_data_len = sizeof knock;
      return require(rdma_connect(link.id(), &asked), "connect to it");
    }
    case RDMA_CM_EVENT_ESTABLISHED: return observer_.on_established(link);
    case RDMA_CM_EVENT_DISCONNECTED: return link.end("its connection ended without a goodbye");
    case RDMA_CM_EVENT_REJECTED: return link.end("it no longer accepts connections");
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR: return link.end("the adapter has no route to its address");
    case RDMA_CM_EVENT_ADDR_CHANGE:
    case RDMA_CM_EVENT_TIMEWAIT_EXIT: return;
    default: return link.end(std::string("its connection failed with ") + rdma_event_str(type));
  }
} catch (const Error& error) {
  link.end(error.what());
}

void Switchboard::on_request(CmId id, const Knock& knock, rdma_conn_param offered) {
  if (knock.magic != protocol_magic || knock.job != roster_.job() ||
      !roster_.contains(knock.rank) || !observer_.welcomes(knock.rank) ||
      links_.size() >= device_.max_links()) {
    rdma_reject(id.get(), nullptr, 0);
    return;
  }
  Link& link = links_.emplace_back(device_, observer_, has_ended_links_, std::move(id), knock.rank,
                                   roster_.cards[knock.rank]);
  observer_.on_accepted(link);
  try {
    set_ack_timeout(link.id());
    by_qp_number_[link.create_queue_pair()] = &link;
    rdma_conn_param agreed = terms();
    agreed.initiator_depth = std::min(agreed.initiator_depth, offered.initiator_depth);
    require(rdma_accept(link.id(), &agreed), "accept its connection");
  } catch (const Error& error) {
    link.end(error.what());
  }
}

// All tries together take about as long as a peer may be silent. iWARP has no such option.
void Switchboard::set_ack_timeout(rdma_cm_id* id) const {
  if (device_.is_iwarp()) return;
  constexpr std::chrono::nanoseconds unit(4096);
  const auto units = static_cast<uint64_t>(options_.peer_timeout / (retries + 1) / unit);
  auto exponent = static_cast<uint8_t>(std::clamp<uint64_t>(std::bit_width(units), 11, 32) - 1);
  rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &exponent, sizeof exponent);
}

// Credits stand in for RNR retries, so none are asked for.
rdma_conn_param Switchboard::terms() const {
  const ibv_device_attr& limits = device_.limits();
  return {
      .responder_resources = static_cast<uint8_t>(std::min(limits.max_qp_rd_atom, max_read_depth)),
      .initiator_depth = static_cast<uint8_t>(std::min(limits.max_qp_init_rd_atom, max_read_depth)),
      .retry_count = retries,
      .rnr_retry_count = 0};
}

bool Switchboard::poll_completions() {
  const bool worked = take_completions();
  if (!has_ended_links_) return worked;
  has_ended_links_ = false;
  for (auto link = links_.begin(); link != links_.end();) {
    if (link->has_ended()) {
      reap(*link);
      link = links_.erase(link);
    } else {
      ++link;
    }
  }
  return true;
}

bool Switchboard::take_completions() {
  if (!used_.empty()) repost();
  std::array<ibv_wc, completions_per_poll> completions;
  const int count = ibv_poll_cq(device_.completions(), completions.size(), completions.data());
  if (count < 0) {
    for (Link& link : links_) link.end("the completion queue failed");
  }
  for (int index = 0; index < count; ++index) on_completion(completions[index]);
  return count > 0;
}

void Switchboard::on_completion(const ibv_wc& completion) {
  const auto found = by_qp_number_.find(completion.qp_num);
  Link* link = found != by_qp_number_.end() ? found->second : nullptr;
  Slot* slot = nullptr;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it is our own pointer, back from the adapter.
  if (!Link::is_of_send_queue(completion)) slot = reinterpret_cast<Slot*>(completion.wr_id);
  if (slot != nullptr) used_.push_back({slot, link});
  if (link == nullptr) return;
  if (completion.status != IBV_WC_SUCCESS) {
    return link->end(std::string("a request to it ended with \"") +
                     ibv_wc_status_str(completion.status) + '"');
  }
  if (slot != nullptr) {
    link->on_received(*slot, completion.byte_len);
  } else {
    link->on_sent(completion);
  }
  observer_.on_room(*link);
}

void Switchboard::repost() {
  const bool is_shared = device_.shared_receives() != nullptr;
  for (const auto [slot, link] : used_) {
    const bool lives = link != nullptr && !link->has_ended();
    try {
      if (is_shared || lives) device_.post_receive(slot, lives ? link->id()->qp : nullptr);
      if (lives) link->on_reposted();
    } catch (const Error& error) {
      if (lives) link->end(error.what());
    }
  }
  used_.clear();
}

void Switchboard::reap(Link& link) {
  // This stops the QP. Its CQEs can still be polled.
  if (link.has_begun()) rdma_disconnect(link.id());
  while (take_completions()) {
  }
  if (link.id()->qp != nullptr) by_qp_number_.erase(link.id()->qp->qp_num);
  link.destroy_queue_pair();
  // What the QP left in the CQ must be gone before its number or its slots are used again.
  while (take_completions()) {
  }
  for (Slot* slot : link.take_own_receives()) device_.give_back(slot);

  observer_.on_gone(link);
  const bool awaits_confirmation = link.has_begun() && link.id()->context != nullptr;
  link.id()->context = nullptr;
  if (awaits_confirmation) parting_.push_back({link.take_id(), Clock::now()});
}

void Switchboard::forget_parted_before(Time time) {
  std::erase_if(parting_, [&](const Parting& one) { return one.since < time; });
}

}  // namespace urnic::zerocopy::detail
