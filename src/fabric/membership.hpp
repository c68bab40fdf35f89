// A process's membership of its fabric: its slot, its shared state and its daemon connection.
#pragma once

#include <functional>

#include "base/poller.hpp"
#include "base/scheduler.hpp"
#include "fabric/client.hpp"
#include "fabric/peer_state.hpp"

namespace urnic::fabric {

// The folder of this library, and the `urnic` program that was installed with it.
std::string library_folder();
std::string daemon_program();

class Membership final : public LocalPeers {
 public:
  // Gets the fabric's sockets after each join, and none when the daemon has died.
  using OnSockets = std::function<void(const udp::SocketConfig&, std::vector<base::Descriptor>)>;

  // Takes the lowest free slot. `host` is kept up to date with the daemon's conditions.
  Membership(const base::Settings& settings, core::Host& host, base::Scheduler& scheduler,
             base::Poller& poller);

  // If the daemon dies later, this process joins the next one by itself.
  void join(OnSockets on_sockets);
  void on_rejoin(std::function<void()> restore) { restore_ = std::move(restore); }
  // `obey` is called now, and whenever the host's conditions change, with any QP that is to fail.
  void on_conditions(std::function<void(Qpn)> obey);
  void on_inspection(std::function<void(Inspection)> inspect) { inspect_ = std::move(inspect); }

  const Fabric& fabric() const { return fabric_; }
  Slot slot() const { return slot_; }
  base::Descriptor take_listener() { return std::move(listener_); }
  SharedState& shared_state() const { return shared_state_.as<SharedState>(); }
  const base::Descriptor& shared_state_file() const { return shared_state_file_; }

  const PeerStatePtr& local_peer(Slot slot) override;
  const PeerStatePtr& datagram_peer(Slot slot) override;
  const SharedState* latest_state(Slot slot) override;
  // The state in a file that the process in `slot` has passed to us. Each is mapped only once.
  PeerStatePtr peer_with(Slot slot, const base::Descriptor& file);

  // Returns nothing while there is no daemon.
  std::optional<Answer> call(Call call);
  void call_ignoring_errors(const Call& call) noexcept;
  // Starts a daemon if it has to.
  Answer call_or_restart_daemon(const Call& call);

  // Whether this process still has our descriptors. A program that becomes a daemon may close all
  // that it did not open. It needs no lock.
  bool has_descriptors() const {
    return base::FileId::of(shared_state_file_.get()) == shared_state_id_;
  }
  // In a forked child.
  void abandon() { shared_state_file_.close(); }

 private:
  struct Peer {
    PeerStatePtr live;
    PeerStatePtr exited;
    Time absent_until{};

    // Returns false, and forgets it as live, if it has exited.
    bool is_alive();
  };

  void connect_to_daemon();
  void read_daemon();
  void catch_up();
  void obey_conditions(Qpn failed_qp);
  void leave();
  void rejoin();

  const base::Settings& settings_;
  core::Host& host_;
  base::Scheduler& scheduler_;
  base::Poller& poller_;
  Fabric fabric_;
  Slot slot_{};
  base::Descriptor listener_;
  base::Descriptor shared_state_file_;
  const base::FileId shared_state_id_ = base::FileId::of(shared_state_file_.get());
  base::Mapping shared_state_;
  OnSockets on_sockets_;
  std::function<void()> restore_;
  std::function<void(Qpn)> obey_;
  std::function<void(Inspection)> inspect_;
  std::optional<base::Watch> daemon_;
  uint32_t latest_sequence_ = 0;
  bool daemon_timed_out_ = false;  // Calls fail at once until the late reply comes.
  base::Timer rejoin_timer_;
  std::array<Peer, 256> peers_;
};

}  // namespace urnic::fabric
