// Follows a trace's records as the adapters made them, and gives each to the operation it is about.
// replay.cpp has the queues and the direct path, and replay_wire.cpp packets and FPDUs.
#pragma once

#include <map>

#include "tools/view/analysis/handshakes.hpp"
#include "tools/view/analysis/request_flow.hpp"
#include "tools/view/analysis/stream_logs.hpp"
#include "tools/view/input/trace_reader.hpp"

namespace urnic::view {

class Replay {
 public:
  // Each writer becomes the party of the same index.
  Replay(Story& story, const std::vector<Writer>& writers);

  void take(uint32_t party, const Record& record);
  void finish();

 private:
  // Where a responder's steps go: to an operation, or to whichever turns out to have a PSN.
  struct Place {
    Op* op = nullptr;
    size_t piece = 0;  // Among the operation's steps.
    Lane* lane = nullptr;
    Step* arrival = nullptr;
  };

  struct Piece {
    uint32_t ring_position;
    Place place;
  };

  struct Unpolled {
    uint64_t wr_id;
    Place place;
  };

  struct PostedReceive {
    uint64_t wr_id;
    Instant time;
  };

  struct Qp {
    End end;
    trace::QpBody link{};
    uint8_t state = IBV_QPS_RESET;
    // The requests that have not completed. The first is at `head` in the send queue.
    std::deque<Op*> pending{};
    uint32_t head = 0;
    std::deque<Op*> unsent{};  // Fetched, but with no packet yet.
    std::deque<Piece> pieces{};
    std::deque<PostedReceive> receives{};
    std::array<std::deque<Unpolled>, 2> unpolled{};  // Sends, and receives.
    // By the address and the QP at the other end, of which a datagram QP has many.
    std::map<std::pair<Address, Qpn>, Lane*> outgoing{};
    std::map<std::pair<Address, Qpn>, Lane*> incoming{};  // From requesters without a trace.
    std::optional<uint32_t> connection{};
    Place latest_failure{};
  };

  struct Process {
    trace::ProcessBody identity;
    Transport transport;
    std::map<Qpn, Qp*> qps{};
    std::map<std::pair<Address, Qpn>, Qp*> by_peer{};
    Place latest{};  // Of the packet or the piece that came last.
  };

  void change_state(uint32_t party, const Record& record);
  void post(Qp& qp, const Record& record);
  void complete(Qp& qp, const Record& record);
  void complete_receive(Qp& qp, const Record& record);
  static void poll(Qp& qp, const Record& record);
  void advance(Qp& qp, const Record& record);
  void take_piece(Qp& qp, const Record& record);
  void judge(uint32_t party, const Record& record);
  void explain(uint32_t party, const Record& record);

  void take_packet(uint32_t party, const Record& record);
  void take_fpdu(uint32_t party, const Record& record);
  void take_handshake(uint32_t party, const Record& record);
  void take_fault(uint32_t party, const Record& record);
  Lane* lane_of(uint32_t party, const Address& peer, const protocol::Packet& packet, bool is_sent);
  Lane& lane_from(Qp& requester, const Address& address, Qpn responder);
  Lane& lane_to(Qp& responder, const Address& address, Qpn requester);
  void number(Qp& requester, Lane& lane, const Step& packet);

  Qp* own_qp(uint32_t party, Qpn number) const;
  Qp* qp_at(uint32_t seen_from, const Address& address, Qpn number) const;
  Qp* peer_of(const Qp& qp) const;
  End end_at(uint32_t seen_from, const Address& address, Qpn number);
  uint32_t connection_of(Qp& qp);
  static Op* request_at(const Qp& qp, uint32_t position);
  static void add_step(const Place& place, Step step);

  Story& story_;
  Handshakes handshakes_;
  StreamLogs streams_;
  std::vector<Process> processes_;
  std::deque<Qp> qps_;
  std::deque<Lane> lanes_;
  std::map<const Lane*, Qp*> requesters_;
  // The latest QP of each number: within a fabric, and at an address that other hosts reach.
  std::map<std::pair<uint64_t, Qpn>, Qp*> in_fabric_;
  std::map<std::pair<Address, Qpn>, Qp*> at_address_;
};

}  // namespace urnic::view
