#include "fabric/membership.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <climits>
#include <cstdlib>

#include "adapter/core/profile.hpp"
#include "base/error.hpp"

namespace urnic::runtime {

std::string daemon_program() {
  Dl_info library{};
  std::array<char, PATH_MAX> path{};
  if (dladdr(reinterpret_cast<const void*>(&daemon_program), &library) == 0 ||
      realpath(library.dli_fname, path.data()) == nullptr) {
    base::refuse(ENOENT, "cannot tell where urnic is installed");
  }
  const std::string_view file = path.data();
  return std::string(file.substr(0, file.rfind('/'))) + "/../../bin/urnic";
}

Membership::Membership(const base::Settings& settings, base::Agenda& agenda, base::Poller& poller)
    : settings_(settings),
      poller_(poller),
      fabric_(settings),
      board_file_(base::create_shared_memory("urnic-noticeboard", sizeof(control::Noticeboard))),
      board_(board_file_, sizeof(control::Noticeboard), base::Mapping::Access::read_write),
      rejoin_timer_(agenda, [this] { rejoin(); }) {
  board().prepare_life();
  board().pid = getpid();
  board().run = settings.run;
  board().wire_only = settings.forces_wire();
  board().keeps_time =
      !settings.faults.empty() || nic::Profile(settings).checks(nic::Check::timeouts);
  std::string_view(program_invocation_short_name)
      .copy(board().name.data(), board().name.size() - 1);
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
  introduce();
}

void Membership::introduce() {
  control::Introduction introduction = control::introduce(
      settings_, daemon_program(), {control::Verb::join, slot_}, std::array{board_file_.get()});
  on_sockets_(introduction.answer.reply.plug, std::move(introduction.answer.descriptors));
  daemon_.emplace(poller_, std::move(introduction.connection), [this] {
    uint8_t late_reply = 0;
    const auto received =
        base::receive_message(daemon_->descriptor(), writable_bytes_of(late_reply), base::Wait::no);
    if (!received) return;
    daemon_is_silent_ = false;
    if (received->size == 0) leave();
  });
  rejoin_timer_.stop();
  if (restore_) restore_();
}

// The next daemon can have the port only once every survivor has let go of it.
void Membership::leave() {
  daemon_->close();
  on_sockets_({}, {});
  rejoin_timer_.start(1ms);
}

control::Answer Membership::insist(const control::Call& wanted) {
  if (auto answer = call(wanted)) return std::move(*answer);
  leave();
  introduce();
  if (auto answer = call(wanted)) return std::move(*answer);
  base::refuse(EIO, "the daemon keeps dying");
}

void Membership::rejoin() {
  try {
    introduce();
  } catch (const std::exception&) {
    rejoin_timer_.start(20ms);
  }
}

std::optional<control::Answer> Membership::call(control::Call call) {
  if (!daemon_ || !daemon_->descriptor()) return std::nullopt;
  if (daemon_is_silent_) control::refuse_for_silence();
  call.sequence = ++latest_sequence_;
  try {
    return control::call(daemon_->descriptor(), call);
  } catch (const base::Error& error) {
    daemon_is_silent_ = error.code() == ETIMEDOUT;
    throw;
  }
}

void Membership::tell(const control::Call& wanted) noexcept {
  try {
    if (!daemon_is_silent_)
      call(wanted);
    else
      base::send_message(daemon_->descriptor(), bytes_of(wanted), base::Wait::no);
  } catch (const std::exception&) {
    // The daemon will still do it, or will tidy up when this process ends.
  }
}

const direct::SharedBoard& Membership::neighbour(Slot slot) {
  direct::SharedBoard& known = neighbours_[raw(slot)];
  if (known && (*known)->owner_lives()) return known;
  if (known) departed_[raw(slot)] = std::exchange(known, nullptr);
  try {
    const auto answer = call({control::Verb::look_up, slot});
    if (answer && !answer->descriptors.empty()) {
      known = std::make_shared<const control::NoticeboardView>(answer->descriptors.front());
      if (!(*known)->owner_lives()) known.reset();
    }
  } catch (const base::Error&) {
    // Without its noticeboard, a neighbour is treated like another host.
  }
  return known;
}

const control::Noticeboard* Membership::latest_board(Slot slot) {
  const direct::SharedBoard& living = neighbour(slot);
  const direct::SharedBoard& latest = living ? living : departed_[raw(slot)];
  return latest ? latest->operator->() : nullptr;
}

}  // namespace urnic::runtime
