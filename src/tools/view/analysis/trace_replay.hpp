// Replays a trace's records in time order, and assigns each to its operation. trace_replay.cpp
// handles the queues and the direct path, and trace_replay_wire.cpp packets and FPDUs.
#pragma once

#include <map>

#include "tools/view/analysis/handshakes.hpp"
#include "tools/view/analysis/request_flow.hpp"
#include "tools/view/analysis/stream_logs.hpp"
#include "tools/view/input/trace_reader.hpp"

namespace urnic::view {

class TraceReplay {
 public:
  // Each process becomes the party with the same index.
  TraceReplay(Recording& recording, const std::vector<TracedProcess>& processes);

  void take(uint32_t party, const Record& record);
  void finish();

 private:
  // Where a responder's steps go: to an operation, or to a flow, which assigns them by PSN later.
  struct StepTarget {
    Op* op = nullptr;
    size_t piece = 0;  // An index into the operation's steps.
    RequestFlow* flow = nullptr;
    Step* arrival = nullptr;
  };

  struct Piece {
    uint32_t ring_position;
    StepTarget target;
  };

  struct UnpolledCqe {
    uint64_t wr_id;
    StepTarget target;
  };

  struct PostedReceive {
    uint64_t wr_id;
    Timestamp time;
  };

  struct Qp {
    Endpoint end;
    trace::QpBody link{};
    uint8_t state = IBV_QPS_RESET;
    // The requests that have not completed. The first is at `head` in the send queue.
    std::deque<Op*> pending{};
    uint32_t head = 0;
    std::deque<Op*> unsent{};  // Fetched, but with no packet yet.
    std::deque<Piece> pieces{};
    std::deque<PostedReceive> receives{};
    std::array<std::deque<UnpolledCqe>, 2> unpolled{};  // Sends, and receives.
    // Keyed by the peer's address and QP. A UD QP has many peers.
    std::map<std::pair<Address, Qpn>, RequestFlow*> outgoing{};
    std::map<std::pair<Address, Qpn>, RequestFlow*> incoming{};  // From requesters without a trace.
    std::optional<uint32_t> connection{};
    StepTarget latest_failure{};
  };

  struct Process {
    trace::ProcessBody identity;
    Transport transport;
    std::map<Qpn, Qp*> qps{};
    std::map<std::pair<Address, Qpn>, Qp*> by_peer{};
    StepTarget latest{};  // The target of the packet or piece that arrived last.
  };

  void change_state(uint32_t party, const Record& record);
  void post(Qp& qp, const Record& record);
  void complete(Qp& qp, const Record& record);
  void complete_receive(Qp& qp, const Record& record);
  static void poll(Qp& qp, const Record& record);
  void take_progress(Qp& qp, const Record& record);
  void take_piece(Qp& qp, const Record& record);
  void take_responder_result(uint32_t party, const Record& record);
  void take_explanation(uint32_t party, const Record& record);

  void take_packet(uint32_t party, const Record& record);
  void take_fpdu(uint32_t party, const Record& record);
  void take_handshake(uint32_t party, const Record& record);
  void take_fault(uint32_t party, const Record& record);
  RequestFlow* flow_of(uint32_t party, const Address& peer, const protocol::Packet& packet,
                       bool is_sent);
  RequestFlow& flow_from(Qp& requester, const Address& address, Qpn responder);
  RequestFlow& flow_to(Qp& responder, const Address& address, Qpn requester);
  void assign_psns(Qp& requester, RequestFlow& flow, const Step& packet);

  Qp* own_qp(uint32_t party, Qpn number) const;
  Qp* qp_at(uint32_t seen_from, const Address& address, Qpn number) const;
  Qp* peer_of(const Qp& qp) const;
  Endpoint end_at(uint32_t seen_from, const Address& address, Qpn number);
  uint32_t connection_of(Qp& qp);
  static Op* request_at(const Qp& qp, uint32_t position);
  static void add_step(const StepTarget& target, Step step);

  Recording& recording_;
  Handshakes handshakes_;
  StreamLogs streams_;
  std::vector<Process> processes_;
  std::deque<Qp> qps_;
  std::deque<RequestFlow> flows_;
  std::map<const RequestFlow*, Qp*> requesters_;
  // The latest QP of each number: within a fabric, and at an address that other hosts reach.
  std::map<std::pair<uint64_t, Qpn>, Qp*> in_fabric_;
  std::map<std::pair<Address, Qpn>, Qp*> at_address_;
};

}  // namespace urnic::view
