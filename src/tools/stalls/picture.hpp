// The snapshots of a fabric's processes, joined: who waits for what, and who could bring it.
#pragma once

#include <deque>
#include <map>
#include <set>

#include "adapter/diagnostics/snapshot.hpp"

namespace urnic::stalls {

using Activity = snapshot::Thread::Activity;
using snapshot::CmId;
using snapshot::Cq;
using snapshot::Qp;
using snapshot::Thread;

struct Process : snapshot::Snapshot {
  pid_t pid = 0;
  std::string name;
  std::string host;
  uint64_t run = 0;

  // Adds the snapshot of another of its devices.
  void merge(const snapshot::Snapshot& other);

  // "process 12 (rping)", with its host if that is a pretend one.
  std::string title() const;
  // The CQs that a thread polls, or on whose channel it sleeps.
  std::vector<const Cq*> cqs_awaited_by(const Thread& thread) const;
  // A thread that waits for the CQ, or null.
  const Thread* waiter_for(uint64_t cq) const;
  bool is_polled(const Cq& cq) const;
  bool sleeps_on(int descriptor) const;
};

struct Peer {
  enum class Kind : uint8_t { none, known, gone, outside };

  Kind kind = Kind::none;
  const Process* process = nullptr;
  const Qp* qp = nullptr;
};

// Processes that are joined by QPs or sockets.
struct Group {
  std::vector<const Process*> members;
  // Every thread waits, and only for what another member could bring.
  bool is_stuck = true;
  // It may be idle instead: it takes newcomers, or has other ways to hear of work.
  bool may_be_idle = false;
};

class Picture {
 public:
  // `addresses` are those of the fabric's devices. With `is_long_quiet`, nothing has moved for so
  // long that a sleep with a timeout counts as a wait.
  Picture(std::deque<Process> processes, std::set<std::string> addresses, bool is_long_quiet);
  Picture(const Picture&) = delete;

  const std::deque<Process>& processes() const { return processes_; }
  Peer peer_of(const Process& process, const Qp& qp) const;
  // No thread of it can run before something happens.
  bool is_blocked(const Process& process) const;
  // A thread of it waits for something that is neither verbs nor another process of the fabric.
  bool waits_outside(const Process& process) const;
  std::vector<Group> groups() const;

 private:
  // A host and a device, or with a device of -1 an address; and a QP's number.
  using QpName = std::tuple<std::string, int, uint32_t>;

  const Process* other_end_of(const Process& process, const snapshot::Socket& socket) const;
  const Process* child_of(const Process& process) const;
  bool may_be_idle(const Process& process) const;
  std::set<const Process*> neighbours_of(const Process& process) const;

  std::deque<Process> processes_;
  std::set<std::string> addresses_;
  bool is_long_quiet_;
  bool is_whole_ = true;
  std::map<QpName, Peer> qps_;
  std::map<std::pair<uint16_t, uint16_t>, const Process*> connections_;  // By their ports.
};

inline bool is_connected(const Qp& qp) {
  return qp.state >= IBV_QPS_RTR && qp.state != IBV_QPS_ERR;
}

}  // namespace urnic::stalls
