// Gathers what traced processes sent and received on iWARP connections, and joins the two ends.
#pragma once

#include <map>

#include "tools/view/analysis/request_flow.hpp"
#include "tools/view/input/trace_reader.hpp"

namespace urnic::view {

// One process's end of one connection. An FPDU's `psn` is its index within its direction.
struct StreamLog {
  Endpoint end;
  Endpoint peer;  // The peer as this end's trace names it.
  bool is_active = false;
  StreamLog* other = nullptr;
  std::optional<uint32_t> connection{};  // The connection of the requests posted here.
  std::deque<Op*> fetched{};
  std::deque<Step> sent{};
  RequestFlow received{};           // The received FPDUs and their effects.
  std::array<uint64_t, 2> fpdus{};  // How many were received, and sent.
  // The MPA frames, FINs and RSTs that were received, and sent.
  std::array<std::vector<Step>, 2> control_steps{};
};

class StreamLogs {
 public:
  explicit StreamLogs(Recording& recording) : recording_(recording) {}

  void take_control(uint32_t party, uint64_t fabric, const Record& record);
  // Returns the FPDU's step. A received FPDU with unknown headers gets a step of kind `arrival`.
  Step* take_fpdu(StreamLog& log, const Record& record);
  // Returns the log of the QP's current or last connection.
  StreamLog* log_of(uint32_t party, Qpn qp) const;
  void finish();

 private:
  // The party, the peer's address, this side's port and the peer's.
  using Sockets = std::tuple<uint32_t, Address, uint16_t, uint16_t>;
  // The fabric if it is on loopback, the active and the passive port, and whether it is active.
  using PairingKey = std::tuple<uint64_t, uint16_t, uint16_t, bool>;

  StreamLog& open(uint32_t party, uint64_t fabric, const Record& record);
  std::deque<Step> join(StreamLog* sender, StreamLog* receiver) const;

  Recording& recording_;
  std::deque<StreamLog> logs_;
  std::map<Sockets, StreamLog*> by_sockets_;
  std::map<std::pair<uint32_t, Qpn>, StreamLog*> by_qp_;
  std::map<PairingKey, StreamLog*> unpaired_;
};

}  // namespace urnic::view
