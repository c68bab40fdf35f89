#include "adapter/transport/roce/roce_pair.hpp"

namespace urnic::roce {
namespace {

constexpr core::Domain domain{1};
constexpr uint32_t all_rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC |
                                IBV_ACCESS_MW_BIND;

}  // namespace

RocePair::Side::Side(RocePair& pair, Slot slot)
    : memory(1 << 19),
      key(keys.add_region({domain, all_rights, 0, memory.size(), address_of(memory.data())})),
      nic(pair.scheduler, statistics.as<core::Statistics>(), keys, slot, 0),
      cq(pair.scheduler, *this, 512, false),
      transmitter(pair.scheduler, *this),
      qp(nic, *this,
         {.domain = domain, .send_cq = &cq, .receive_cq = &cq, .capacity = {128, 128, 1, 1, 0}}),
      pair_(pair) {
  qp.attach(std::make_unique<Endpoint>(qp, transmitter, [] { return false; }));
}

void RocePair::Side::connect(const Side& peer, ibv_qp_attr values) {
  values.dest_qp_num = raw(peer.qp.number());
  const auto step = [&](ibv_qp_state state, int mask) {
    values.qp_state = state;
    qp.modify(values, IBV_QP_STATE | mask, {});
  };
  step(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  step(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  step(IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                        IBV_QP_MAX_QP_RD_ATOMIC);
}

void RocePair::Side::post(const std::variant<Request, core::Bind, core::Invalidate>& work,
                          uint64_t offset, uint64_t id) {
  core::SendWqe& entry = qp.sends().stage(id);
  entry.work = work;
  entry.signalled = true;
  if (const auto* request = std::get_if<Request>(&work)) {
    qp.sends().attach(entry, std::array{ibv_sge{offset, request->length, raw(key)}}, false);
  }
  qp.sends().keep_staged();
  qp.sends().commit();
}

void RocePair::Side::receive(uint64_t offset, uint32_t length, uint64_t id) {
  qp.post_receive(id, std::array{ibv_sge{offset, length, raw(key)}});
}

std::vector<ibv_wc> RocePair::Side::take_completions() {
  std::vector<ibv_wc> completions;
  while (!cq.empty()) completions.push_back(cq.pop().wc);
  return completions;
}

Request RocePair::Side::request(Operation operation, uint64_t offset, uint32_t length) const {
  return {.operation = operation, .length = length, .rkey = key, .address = offset, .operand = 5};
}

RocePair::RocePair(const ibv_qp_attr& values) {
  a.connect(b, values);
  b.connect(a, values);
}

ibv_qp_attr RocePair::usual_attributes() {
  return {.path_mtu = IBV_MTU_256,
          .rq_psn = 40,
          .sq_psn = 40,
          .qp_access_flags = all_rights,
          .max_rd_atomic = 4,
          .max_dest_rd_atomic = 4,
          .min_rnr_timer = 12,
          .port_num = 1,
          .timeout = 14,
          .retry_cnt = 7,
          .rnr_retry = 7};
}

void RocePair::drop_next(std::string_view opcode, int skipped) {
  delays = [=, otherwise = delays](const protocol::Packet& packet) mutable {
    return packet.opcode->name == opcode && skipped-- == 0 ? std::vector<Duration>{}
                                                           : otherwise(packet);
  };
}

void RocePair::carry(const Batch& batch) {
  batch_sizes.push_back(batch.size());
  for (ConstBytes rest = batch.packets; !rest.empty();) {
    const ConstBytes bytes = rest.first(std::min(rest.size(), batch.segment_bytes));
    rest = rest.subspan(bytes.size());
    ASSERT_EQ(protocol::parse(bytes, log.emplace_back()), protocol::ParseError::none);
    for (const Duration delay : delays(log.back())) {
      in_flight.emplace(now + delay, std::vector(bytes.begin(), bytes.end()));
    }
  }
}

void RocePair::run(Duration limit) {
  const Time end = now + limit;
  for (;;) {
    while (scheduler.run_tasks()) continue;
    a.transmitter.flush();
    b.transmitter.flush();
    const Time next =
        std::min(scheduler.next_deadline(), in_flight.empty() ? never : in_flight.begin()->first);
    now = std::clamp(next, now, end);
    if (next > end) return;
    for (; !in_flight.empty() && in_flight.begin()->first <= now;
         in_flight.erase(in_flight.begin())) {
      protocol::Packet packet;
      protocol::parse(in_flight.begin()->second, packet);
      Side& side = packet.destination == a.qp.number() ? a : b;
      static_cast<Endpoint&>(side.qp.transport()).receive(packet, {});
    }
    scheduler.run_timers();
  }
}

std::vector<protocol::Packet> RocePair::sent(std::string_view opcode) const {
  std::vector<protocol::Packet> found;
  std::ranges::copy_if(log, std::back_inserter(found),
                       [&](const auto& packet) { return packet.opcode->name == opcode; });
  return found;
}

}  // namespace urnic::roce
