#include "fabric/membership.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <climits>
#include <cstdlib>

#include "adapter/core/profile.hpp"
#include "base/error.hpp"
#include "base/local_socket.hpp"

namespace urnic::fabric {

std::string library_folder() {
  Dl_info library{};
  std::array<char, PATH_MAX> path{};
  if (dladdr(reinterpret_cast<const void*>(&library_folder), &library) == 0 ||
      realpath(library.dli_fname, path.data()) == nullptr) {
    base::refuse(ENOENT, "cannot tell where urnic is installed");
  }
  const std::string_view file = path.data();
  return std::string(file.substr(0, file.rfind('/')));
}

std::string daemon_program() { return library_folder() + "/../../bin/urnic"; }

Membership::Membership(const base::Settings& settings, core::Host& host, base::Scheduler& scheduler,
                       base::Poller& poller)
    : settings_(settings),
      host_(host),
      scheduler_(scheduler),
      poller_(poller),
      fabric_(settings),
      shared_state_file_(base::create_shared_memory(shared_state_label, sizeof(SharedState))),
      shared_state_(shared_state_file_, sizeof(SharedState), base::Mapping::Access::read_write),
      rejoin_timer_(scheduler, [this] { rejoin(); }) {
  shared_state().init_liveness();
  shared_state().pid = getpid();
  shared_state().run = settings.run;
  shared_state().device = settings.device;
  shared_state().wire_only = settings.forces_wire();
  shared_state().enforces_timeouts =
      !settings.faults.empty() || core::Profile(settings).checks(core::Check::timeouts);
  std::string_view(program_invocation_short_name)
      .copy(shared_state().name.data(), shared_state().name.size() - 1);
  while (!listener_) {
    if (raw(slot_) == last_slot) {
      base::refuse(EMFILE, "{} processes already use this fabric, which is the limit", last_slot);
    }
    slot_ = Slot{static_cast<uint8_t>(raw(slot_) + 1)};
    listener_ = base::listen_locally(fabric_.slot_socket(slot_));
  }
}

void Membership::join(OnSockets on_sockets) {
  on_sockets_ = std::move(on_sockets);
  connect_to_daemon();
}

void Membership::connect_to_daemon() {
  DaemonConnection connection = fabric::connect_to_daemon(
      settings_, daemon_program(), {Command::join, slot_}, std::array{shared_state_file_.get()});
  host_.follow(connection.answer.reply.conditions);
  on_sockets_(connection.answer.reply.config, std::move(connection.answer.descriptors));
  daemon_.emplace(poller_, std::move(connection.connection), [this] { read_daemon(); });
  rejoin_timer_.stop();
  if (obey_) obey_conditions({});
  if (restore_) restore_();
}

// It has sent a notice or a late reply, or has died.
void Membership::read_daemon() {
  std::array<std::byte, notice_bytes + 1> start{};
  const auto received = base::receive_message(daemon_->descriptor(), start, base::Wait::no);
  if (!received) return;
  daemon_timed_out_ = false;
  if (received->size == notice_bytes) catch_up();
  if (received->size == 0) leave();
}

void Membership::catch_up() {
  std::optional<Answer> answer = call({Command::catch_up});
  if (!answer) return;
  host_.follow(answer->reply.conditions);
  if (!answer->descriptors.empty())
    on_sockets_(answer->reply.config, std::move(answer->descriptors));
  obey_conditions(answer->reply.failed_qp);
  for (const Inspection each : {Inspection::cqs, Inspection::waits}) {
    if ((answer->reply.inspections & 1U << raw(each)) != 0) inspect_(each);
  }
}

void Membership::on_conditions(std::function<void(Qpn)> obey) {
  obey_ = std::move(obey);
  obey_conditions({});
}

void Membership::obey_conditions(Qpn failed_qp) {
  obey_(failed_qp);
  shared_state().conditions_generation = host_.conditions().generation;
}

// The next daemon can bind the UDP port only once every process has closed its sockets.
void Membership::leave() {
  daemon_->close();
  on_sockets_({}, {});
  rejoin_timer_.start(1ms);
}

Answer Membership::call_or_restart_daemon(const Call& wanted) {
  if (auto answer = call(wanted)) return std::move(*answer);
  leave();
  connect_to_daemon();
  if (auto answer = call(wanted)) return std::move(*answer);
  base::refuse(EIO, "the daemon keeps dying");
}

void Membership::rejoin() {
  try {
    connect_to_daemon();
  } catch (const std::exception&) {
    rejoin_timer_.start(20ms);
  }
}

std::optional<Answer> Membership::call(Call call) {
  if (!daemon_ || !daemon_->descriptor()) return std::nullopt;
  if (daemon_timed_out_) throw_daemon_timeout();
  call.sequence = ++latest_sequence_;
  call.device = settings_.device;
  try {
    return fabric::call(daemon_->descriptor(), call);
  } catch (const base::Error& error) {
    daemon_timed_out_ = error.code() == ETIMEDOUT;
    throw;
  }
}

void Membership::call_ignoring_errors(const Call& wanted) noexcept {
  try {
    if (!daemon_timed_out_)
      call(wanted);
    else
      base::send_message(daemon_->descriptor(), bytes_of(wanted), base::Wait::no);
  } catch (const std::exception&) {
    // The daemon will handle the call late, or will clean up when this process exits.
  }
}

bool Membership::Peer::is_alive() {
  if (live && !(*live)->is_alive()) exited = std::exchange(live, nullptr);
  return live != nullptr;
}

const PeerStatePtr& Membership::local_peer(Slot slot) {
  Peer& peer = peers_[raw(slot)];
  if (peer.is_alive()) return peer.live;
  try {
    const auto answer = call({Command::look_up, slot});
    if (answer && !answer->descriptors.empty()) peer_with(slot, answer->descriptors.front());
  } catch (const base::Error&) {
    // Without its shared state, a local peer is treated like another host.
  }
  return peer.live;
}

// Each look-up of a slot that has no process is a call to the daemon.
const PeerStatePtr& Membership::datagram_peer(Slot slot) {
  constexpr Duration time_between_look_ups = 2ms;
  Peer& peer = peers_[raw(slot)];
  if (!peer.is_alive() && scheduler_.now() >= peer.absent_until && !local_peer(slot))
    peer.absent_until = scheduler_.now() + time_between_look_ups;
  return peer.live;
}

PeerStatePtr Membership::peer_with(Slot slot, const base::Descriptor& file) {
  Peer& peer = peers_[raw(slot)];
  if (peer.is_alive() && peer.live->file() == base::FileId::of(file.get())) return peer.live;
  auto state = std::make_shared<PeerState>(file);
  if ((*state)->is_alive()) peer.live = state;
  return state;
}

const SharedState* Membership::latest_state(Slot slot) {
  const PeerStatePtr& latest = local_peer(slot) ? peers_[raw(slot)].live : peers_[raw(slot)].exited;
  return latest ? latest->with_reports() : nullptr;
}

}  // namespace urnic::fabric
