// Gathers what traced processes sent and received on iWARP connections, and joins the two ends.
#pragma once

#include <map>

#include "tools/view/analysis/request_flow.hpp"
#include "tools/view/input/trace_reader.hpp"

namespace urnic::view {

// One process's end of one connection. An FPDU's `psn` is its place among those of its direction.
struct StreamLog {
  End end;
  End peer;  // As far as this end knows it.
  bool is_active = false;
  StreamLog* other = nullptr;
  std::optional<uint32_t> connection{};  // Of the requests that were posted here.
  std::deque<Op*> fetched{};
  std::deque<Step> sent{};
  Lane received{};                  // With their effects.
  std::array<uint64_t, 2> fpdus{};  // Received, and sent.
  // Steps of the connection's life: received, and sent.
  std::array<std::vector<Step>, 2> life{};
};

class StreamLogs {
 public:
  explicit StreamLogs(Story& story) : story_(story) {}

  void take_life(uint32_t party, uint64_t fabric, const Record& record);
  // Returns its step. An arrival whose headers are unknown gets one of the kind `arrival`.
  Step* take_fpdu(StreamLog& log, const Record& record);
  // Of the connection that the QP has, or had last.
  StreamLog* log_of(uint32_t party, Qpn qp) const;
  void finish();

 private:
  // The party, the peer's address, this side's port and the peer's.
  using Sockets = std::tuple<uint32_t, Address, uint16_t, uint16_t>;
  // The fabric if it is on loopback, the active and the passive port, and whether it is active.
  using Meeting = std::tuple<uint64_t, uint16_t, uint16_t, bool>;

  StreamLog& open(uint32_t party, uint64_t fabric, const Record& record);
  std::deque<Step> join(StreamLog* sender, StreamLog* receiver) const;

  Story& story_;
  std::deque<StreamLog> logs_;
  std::map<Sockets, StreamLog*> by_sockets_;
  std::map<std::pair<uint32_t, Qpn>, StreamLog*> by_qp_;
  std::map<Meeting, StreamLog*> unpaired_;
};

}  // namespace urnic::view
