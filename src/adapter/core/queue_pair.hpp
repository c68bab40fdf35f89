// A queue pair: its queues, its attributes and its state machine.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>

#include "adapter/core/nic.hpp"
#include "adapter/core/pacer.hpp"
#include "adapter/core/qp_transport.hpp"
#include "adapter/core/responder.hpp"
#include "adapter/core/send_queue.hpp"

namespace urnic::core {

constexpr uint32_t bytes_in(ibv_mtu mtu) { return 128U << mtu; }
constexpr ibv_mtu mtu_holding(uint32_t bytes) {
  return static_cast<ibv_mtu>(std::countr_zero(bytes / 128));
}

// A requester, and the shard in which its requests arrive. A UD QP has `any_ud_qp` as its peer.
constexpr uint32_t short_peer_of(Qpn peer, uint8_t shard) {
  return uint32_t{shard} << 24 | raw(peer);
}
inline constexpr Qpn any_ud_qp = multicast_qpn;

struct RemoteQp {
  Path path;
  Qpn qpn{};  // 0 where the protocol does not tell it.
};

class Rendezvous;

struct QueuePairSetup {
  ibv_qp_type type = IBV_QPT_RC;
  Domain domain{};
  XrcDomain xrc_domain{};
  CompletionQueue* send_cq = nullptr;
  CompletionQueue* receive_cq = nullptr;
  ReceiveQueue* shared_receives = nullptr;
  ibv_qp_cap capacity{};
  ibv_mtu port_mtu = IBV_MTU_4096;
  Rendezvous* rendezvous = nullptr;  // It owns the send queue.
  Forwarder* forwarder = nullptr;
  // A stand-in has the number of an XRC target in another process, and is in no table here.
  Qpn stands_for{};
};

class QueuePair {
 public:
  QueuePair(Nic& nic, EventSink& owner, const QueuePairSetup& setup);
  QueuePair(const QueuePair&) = delete;
  ~QueuePair();

  // Needed before the first modify().
  void attach(std::unique_ptr<QpTransport> transport) { transport_ = std::move(transport); }
  // `path` is used if the mask has IBV_QP_AV. A refused call leaves the QP as it was.
  void modify(const ibv_qp_attr& values, int mask, const Path& path);
  // Moves the QP from RESET or INIT to RTS, where only the connection manager may do that.
  void connect_by_cm(const RemoteQp& peer, uint8_t read_depth, uint8_t responder_depth);
  // Gives a stand-in the attributes and the state that its target has.
  void imitate(const ibv_qp_attr& values, const Path& path);
  void post_receive(uint64_t wr_id, std::span<const ibv_sge> sges);

  // 0 kbit/s lifts the limit. With 0 bytes, a burst lasts a millisecond.
  void limit_rate(uint32_t kbps, uint32_t burst_bytes);
  const Rate& rate_limit() const { return rate_limit_; }

  QpStatus& status() const { return *status_; }
  // Adds to the process's count and to this QP's. The short path uses it only for sending.
  [[gnu::always_inline]] void count(Counter counter, uint64_t amount = 1) const {
    send_shard_->counters->add(counter, amount);
    status_->add(counter, amount);
  }
  [[gnu::always_inline]] void count_direct(uint32_t requests, uint64_t bytes) const {
    Counters& counters = *send_shard_->counters;
    status_->requests += requests;
    status_->bytes += bytes;
    counters.add(Counter::direct_requests, requests);
    counters.add(Counter::direct_bytes, bytes);
  }
  // The two differ only if the QP's CQs had other QPs before.
  Shard& send_shard() const { return *send_shard_; }
  Shard& receive_shard() const { return *receive_shard_; }

  Nic& nic() const { return nic_; }
  QpTransport& transport() const { return *transport_; }
  SendQueue& sends() { return sends_; }
  const SendQueue& sends() const { return sends_; }
  Responder& responder() { return responder_; }
  ReceiveQueue* receives() const { return receives_; }
  bool shares_receives() const { return !own_receives_; }
  bool matches_tags() const {
    return setup_.shared_receives != nullptr && setup_.shared_receives->tags != nullptr;
  }
  Rendezvous* rendezvous() const { return setup_.rendezvous; }
  Forwarder* forwarder() const { return setup_.forwarder; }
  bool is_stand_in() const { return setup_.stands_for != Qpn{}; }
  CompletionQueue* send_cq() const { return setup_.send_cq; }
  CompletionQueue* receive_cq() const { return setup_.receive_cq; }

  Qpn number() const { return number_; }
  ibv_qp_type type() const { return setup_.type; }
  Service service() const { return service_; }
  Domain domain() const { return setup_.domain; }
  XrcDomain xrc_domain() const { return setup_.xrc_domain; }
  AccessContext access_context() const { return {domain(), number_}; }
  ibv_qp_state state() const { return attributes_.qp_state; }
  const ibv_qp_attr& attributes() const { return attributes_; }
  const Path& path() const { return path_; }
  Qpn peer() const { return Qpn{attributes_.dest_qp_num}; }
  uint32_t mtu() const { return bytes_in(attributes_.path_mtu); }
  // A request's Q_Key with the top bit set stands for the QP's own.
  uint32_t qkey_for(uint32_t qkey) const { return qkey >> 31 != 0 ? attributes_.qkey : qkey; }
  uint32_t max_message_bytes() const {
    return service_ == Service::ud ? mtu() : static_cast<uint32_t>(nic_.profile.max_msg_sz);
  }
  bool may_send_read_or_atomic(size_t outstanding) const {
    return outstanding < attributes_.max_rd_atomic;
  }
  // Its qp_access_flags, less those that a responder depth of 0 takes away.
  uint32_t remote_rights() const { return remote_rights_; }
  bool accepts_requests() const {
    return state() >= IBV_QPS_RTR && state() != IBV_QPS_ERR && type() != IBV_QPT_XRC_SEND;
  }

  // Whether its requests must meet an injected fault, which only the wire's general path shows.
  bool is_impaired() const { return nic_.is_impaired() || has_stale_address_; }
  // The local address that it is connected to is no longer the device's.
  void note_stale_address() {
    has_stale_address_ = true;
    update_short_path();
  }

  void update_short_path();
  // One bit for each ibv_wr_opcode that the short path may post and send now.
  uint32_t short_opcodes() const { return short_opcodes_; }
  // The queue that the short path may post receives to now, or null.
  ReceiveQueue* short_receives() const { return short_receives_; }
  // Whether the short path may serve requests now.
  bool serves_short() const { return serves_short_; }
  // The local QP whose requests the short path may serve now, as short_peer_of() names it, or 0.
  uint32_t short_peer() const { return short_peer_; }

  // A transport calls this for each request that reaches the QP.
  void note_arrival() {
    if (!has_received_) [[unlikely]]
      on_first_arrival();
  }
  // A transport calls this when its connection has ended.
  void fail_connection(const ConnectionError& error);

  // True once, after the program itself has moved a working QP to its error state.
  bool take_stopped_by_program() { return std::exchange(stopped_by_program_, false); }

  // The connection manager sets the QP's attributes, so explanations name its fields.
  bool is_set_by_cm = false;

  // For the queues.
  void raise(ibv_event_type event) { owner_.raise(event); }
  void complete(CompletionQueue& cq, ibv_wc& wc, bool solicited, HeldSlots slots = {}) {
    wc.qp_num = raw(number_);
    ++send_shard_->completions;
    if (!cq.push(wc, solicited, slots)) [[unlikely]]
      on_overrun(cq);
  }
  [[gnu::noinline]] void check_drained();
  void enter_error();
  // An unreliable QP goes on receiving.
  void enter_send_error();

 private:
  Qpn add_to_nic();
  void enter(ibv_qp_state from, ibv_qp_state to);
  void reset();
  void purge_completions() const;
  void on_first_arrival();
  void on_overrun(const CompletionQueue& cq);
  void set_state(ibv_qp_state state);

  Nic& nic_;
  EventSink& owner_;
  QueuePairSetup setup_;
  Service service_;
  uint32_t short_opcodes_ = 0;
  uint32_t short_peer_ = 0;
  uint32_t remote_rights_ = 0;
  Shard* send_shard_ = nullptr;
  Shard* receive_shard_ = nullptr;
  ReceiveQueue* receives_;
  ReceiveQueue* short_receives_ = nullptr;
  ibv_qp_attr attributes_{};
  Path path_;
  Rate rate_limit_;
  bool serves_short_ = false;
  bool has_received_ = false;
  bool stopped_by_program_ = false;
  bool has_stale_address_ = false;
  std::optional<ReceiveQueue> own_receives_;
  SendQueue sends_;
  Responder responder_{*this};
  base::Task fail_after_overrun_;
  std::unique_ptr<QpStatus> unpublished_status_;  // Of a stand-in.
  Qpn number_;
  QpStatus* status_ =
      is_stand_in() ? unpublished_status_.get() : &nic_.statistics.qps[index_of(number_)];
  std::unique_ptr<QpTransport> transport_;
};

}  // namespace urnic::core
