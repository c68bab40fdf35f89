// Accepts local callers of this user, and turns away those for whom no descriptor is left.
#pragma once

#include "base/poller.hpp"

namespace urnic::base {

class Listener {
 public:
  // `socket` comes from listen_locally().
  Listener(Poller& poller, Descriptor socket, std::function<void(Descriptor)> on_caller);

  // Takes those who wait, without waiting for the poller to notice them.
  void accept_all();

 private:
  void keep_spare();

  std::function<void(Descriptor)> on_caller_;
  Watch watch_;
  Descriptor spare_;  // Given up for a moment, to hang up on a caller.
};

}  // namespace urnic::base
