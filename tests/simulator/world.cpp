#include "simulator/world.hpp"

#include "protocol/icrc.hpp"

namespace urnic::sim {
namespace {

constexpr core::Domain domain{1};
constexpr uint32_t all_rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
constexpr uint64_t max_steps = 20'000'000;

Address address_of_host(uint8_t number) {
  const std::array<uint8_t, 4> octets{10, 0, 0, number};
  return Address::from_ipv4(octets.data());
}

}  // namespace

std::vector<std::byte> Rng::bytes(size_t size) {
  std::vector<std::byte> drawn(round_up(size, 8));
  uint64_t word = engine_();
  for (size_t at = 0; at < size; at += 8) {
    word = word * 6364136223846793005 + 1;
    store_big<8>(&drawn[at], word ^ word >> 32);
  }
  drawn.resize(size);
  return drawn;
}

Host::Host(World& world, uint8_t number, size_t window_bytes, double bits_per_second,
           const core::Profile& profile)
    : world(world),
      address(address_of_host(number)),
      nic(world.scheduler, statistics.as<core::Statistics>(), keys, Slot{number}, 0, profile),
      transmitter(world.scheduler, *this),
      manager(world.scheduler, *this, Slot{number}, 1),
      window_bytes_(window_bytes),
      bits_per_second_(bits_per_second) {}

void Host::send(const roce::Batch& batch) {
  const protocol::Flow flow{address, batch.path.destination, 1, 1, batch.traffic_class()};
  protocol::FlowIcrc icrc(flow);
  for (size_t index = 0; index < batch.size(); ++index) {
    batch.write_icrc(icrc, index, 0);
    world.network({flow, {batch[index].begin(), batch[index].end()}});
  }
}

void Host::send(const Address& to, const cm::Message& message) {
  auto packet = protocol::cm_packet(message);
  send({{to, Path::Reach::network}, daemon_slot, packet.size(), packet});
}

void Host::receive(const Frame& frame) {
  protocol::Packet packet;
  if (protocol::parse(frame.bytes, packet) != protocol::ParseError::none ||
      !protocol::check_icrc(frame.flow, 0, frame.bytes)) {
    return;
  }
  if (packet.destination == management_qpn) {
    manager.receive(frame.flow.source, protocol::parse_cm(packet).value());
  } else if (core::QueuePair* qp = nic.find(packet.destination)) {
    auto& endpoint = static_cast<roce::Endpoint&>(qp->transport());
    const Origin origin{frame.flow.source, address, frame.flow.traffic_class};
    const auto receive_short = [&] { return endpoint.receive_short(packet, origin, transmitter); };
    if (!world.tries_short_path() || !world.run_short(receive_short))
      endpoint.receive(packet, origin);
  }
}

Host& World::add_host(size_t window_bytes, double bits_per_second, const core::Profile& profile) {
  return hosts.emplace_back(*this, static_cast<uint8_t>(hosts.size() + 1), window_bytes,
                            bits_per_second, profile);
}

void World::after(Duration delay, std::function<void()> work) {
  events_.emplace(now + delay, std::move(work));
}

void World::deliver_after(Duration delay, Frame frame) {
  ++frames_carried_;
  after(delay, [this, frame = std::move(frame)] {
    ++frames_delivered_;
    hosts.at(raw(frame.flow.destination.gid.back()) - 1U).receive(frame);
  });
}

// A failure needs the adapter's lock, so none may happen here.
bool World::run_short(const std::function<bool()>& work) {
  std::deque<roce::Transmitter::ShortScope> scopes;
  for (Host& host : hosts) scopes.emplace_back(host.transmitter);
  const auto count_failed = [this] {
    size_t count = 0;
    for (const core::QueuePair* qp : reliable_qps) count += qp->state() == IBV_QPS_ERR ? 1 : 0;
    return count;
  };
  const size_t failed_before = count_failed();
  const bool result = work();
  expect(count_failed() == failed_before, "a QP has failed on the short path");
  return result;
}

bool World::run(Duration limit, const std::function<bool()>& observe) {
  const Time end = now + limit;
  for (uint64_t steps = 0;; ++steps) {
    expect(steps < max_steps, "the engines never come to rest");
    const auto run_tasks = [this] { return scheduler.run_tasks(); };
    if (tries_short_path() ? run_short(run_tasks) : run_tasks()) continue;
    for (Host& host : hosts) host.transmitter.flush();
    if (observe()) return true;
    if (scheduler.has_tasks()) continue;

    const Time next =
        std::min(scheduler.next_deadline(), events_.empty() ? never : events_.begin()->first);
    now = std::clamp(next, now, end);
    if (next > end) return false;
    while (!events_.empty() && events_.begin()->first <= now) {
      events_.extract(events_.begin()).mapped()();
    }
    scheduler.run_timers();
  }
}

Buffer::Buffer(Host& host, std::vector<std::byte> contents)
    : host(host), bytes(std::move(contents)), key(register_again()) {}

Key Buffer::register_again() {
  return host.keys.add_region({domain, all_rights, 0, bytes.size(), address_of(bytes.data())});
}

Qp::Qp(Host& host, ibv_qp_type type)
    : host(host),
      send_cq(host.world.scheduler, *this, depth, false),
      receive_cq(host.world.scheduler, *this, depth, false),
      qp(host.nic, *this,
         {.type = type,
          .domain = domain,
          .send_cq = &send_cq,
          .receive_cq = &receive_cq,
          .capacity = {depth, depth, 2, 1, 0}}) {
  qp.attach(std::make_unique<roce::Endpoint>(qp, host.transmitter, [] { return false; }));
  if (type == IBV_QPT_RC) host.world.reliable_qps.insert(&qp);
}

Qp::~Qp() { host.world.reliable_qps.erase(&qp); }

ibv_qp_attr Qp::usual_attributes() {
  return {.path_mtu = IBV_MTU_4096,
          .qkey = qkey,
          .qp_access_flags = all_rights,
          .max_rd_atomic = 16,
          .max_dest_rd_atomic = 16,
          .min_rnr_timer = 12,
          .port_num = 1,
          .timeout = 14,
          .retry_cnt = 7,
          .rnr_retry = 7};
}

void Qp::connect(const Qp& peer, ibv_qp_attr values) {
  peer_ = {{peer.host.address, reach}, peer.qp.number(), qkey};
  connect_qp(qp, {peer_.path, peer_.qpn}, values);
}

void connect_qp(core::QueuePair& qp, const core::RemoteQp& peer, ibv_qp_attr values) {
  values.dest_qp_num = raw(peer.qpn);
  const auto step = [&](ibv_qp_state state, int datagrams, int connections, int reliability) {
    values.qp_state = state;
    const int mask = qp.type() == IBV_QPT_UD ? datagrams : connections;
    qp.modify(values, IBV_QP_STATE | mask | (qp.type() == IBV_QPT_RC ? reliability : 0), peer.path);
  };
  constexpr int port = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
  step(IBV_QPS_INIT, port | IBV_QP_QKEY, port | IBV_QP_ACCESS_FLAGS, 0);
  step(IBV_QPS_RTR, 0, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN,
       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  step(IBV_QPS_RTS, IBV_QP_SQ_PSN, IBV_QP_SQ_PSN,
       IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

void Qp::post(uint64_t id, const Request& request, const Buffer& local,
              const PostOptions& options) {
  core::SendWqe& entry = qp.sends().stage(id);
  entry.work = request;
  if (qp.service() == Service::ud) qp.sends().destination_of(entry) = peer_;
  entry.signalled = options.signalled;
  entry.fenced = options.fenced;
  const uint32_t cut = options.first_sge_bytes;
  qp.sends().attach(entry,
                    std::array{ibv_sge{0, cut, raw(local.key)},
                               ibv_sge{cut, request.length - cut, raw(local.key)}},
                    false);
  qp.sends().keep_staged();
  qp.sends().commit();
}

void Qp::post_receive(uint64_t id, const Buffer& buffer) {
  qp.post_receive(
      id, std::array{ibv_sge{0, static_cast<uint32_t>(buffer.bytes.size()), raw(buffer.key)}});
}

}  // namespace urnic::sim
