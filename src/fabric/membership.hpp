// A process's place in its fabric: its slot, its noticeboard, and its line to the daemon.
#pragma once

#include <functional>

#include "adapter/diagnostics/explain/peer.hpp"
#include "adapter/transport/direct/engine/channel_end.hpp"
#include "base/poller.hpp"
#include "base/scheduler.hpp"
#include "fabric/client.hpp"

namespace urnic::runtime {

// The `urnic` program that was installed with this library.
std::string daemon_program();

class Membership final : public explain::Neighbours {
 public:
  // Gets the fabric's sockets after each join, and none when the daemon has died.
  using OnSockets = std::function<void(const port::Plug&, std::vector<base::Descriptor>)>;

  // Takes the lowest free slot.
  Membership(const base::Settings& settings, base::Agenda& agenda, base::Poller& poller);

  // If the daemon dies later, this process joins the next one by itself.
  void join(OnSockets on_sockets);
  void on_rejoin(std::function<void()> restore) { restore_ = std::move(restore); }

  const control::Fabric& fabric() const { return fabric_; }
  Slot slot() const { return slot_; }
  base::Descriptor take_listener() { return std::move(listener_); }
  control::Noticeboard& board() const { return board_.as<control::Noticeboard>(); }
  const base::Descriptor& board_file() const { return board_file_; }

  // The noticeboard of the living process in `slot`, or null.
  const direct::SharedBoard& neighbour(Slot slot);
  const control::Noticeboard* latest_board(Slot slot) override;

  // Returns nothing while there is no daemon.
  std::optional<control::Answer> call(control::Call call);
  // For a call whose outcome does not matter.
  void tell(const control::Call& call) noexcept;
  // Starts a daemon if it has to.
  control::Answer insist(const control::Call& call);

  // In a forked child.
  void abandon() { board_file_.close(); }

 private:
  void introduce();
  void leave();
  void rejoin();

  const base::Settings& settings_;
  base::Poller& poller_;
  control::Fabric fabric_;
  Slot slot_{};
  base::Descriptor listener_;
  base::Descriptor board_file_;
  base::Mapping board_;
  OnSockets on_sockets_;
  std::function<void()> restore_;
  std::optional<base::Watch> daemon_;
  uint32_t latest_sequence_ = 0;
  bool daemon_is_silent_ = false;  // Until its late reply comes, no call waits for it again.
  base::Timer rejoin_timer_;
  std::array<direct::SharedBoard, 256> neighbours_;
  std::array<direct::SharedBoard, 256> departed_;
};

}  // namespace urnic::runtime
