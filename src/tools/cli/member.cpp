#include "tools/cli/member.hpp"

#include <thread>

#include "fabric/daemon/survivors.hpp"

namespace urnic::cli {

Member::Member(Slot slot, const base::Descriptor& file, fabric::Inspection inspection)
    : slot(slot),
      state(file),
      inspection_(inspection),
      old_version_(state->snapshots[raw(inspection)].version()) {}

std::vector<Member> Member::ask_all(const HostDaemon& daemon, uint8_t device, uint32_t count,
                                    fabric::Inspection inspection) {
  std::vector<Member> members;
  for (unsigned number = 1; number <= last_slot && members.size() < count; ++number) {
    const Slot slot{static_cast<uint8_t>(number)};
    const auto answer = daemon.call({fabric::Command::look_up, slot, device});
    if (!answer || answer->descriptors.empty()) continue;
    members.push_back({slot, answer->descriptors.front(), inspection});
    daemon.call({fabric::Command::inspect, slot, device, inspection});
  }
  return members;
}

std::optional<snapshot::Snapshot> Member::await_snapshot(Time deadline) const {
  const auto& published = state->snapshots[raw(inspection_)];
  for (;; std::this_thread::sleep_for(1ms)) {
    const auto text = published.version() != old_version_ ? published.read() : std::nullopt;
    if (text) return snapshot::decode(*text);
    if (!state->is_alive() || daemon::is_stopped(state->pid) ||
        std::chrono::steady_clock::now() > deadline)
      return std::nullopt;
  }
}

std::string Member::name() const {
  return {state->name.data(), strnlen(state->name.data(), state->name.size())};
}

std::string printable(std::string text) {
  std::ranges::replace_if(
      text, [](uint8_t letter) { return letter < ' ' || letter > '~'; }, '?');
  return text;
}

}  // namespace urnic::cli
