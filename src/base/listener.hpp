// Accepts callers, and turns away those for whom no descriptor is left.
#pragma once

#include "base/local_socket.hpp"
#include "base/poller.hpp"

namespace urnic::base {

class Listener {
 public:
  // Returns no descriptor, with errno set, if it has none to give.
  using Accept = Descriptor (*)(const Descriptor& listener);

  Listener(Poller& poller, Descriptor socket, std::function<void(Descriptor)> on_accept,
           Accept accept = accept_locally);

  // Takes those who wait, without waiting for the poller to notice them.
  void accept_all();

 private:
  void keep_spare();

  std::function<void(Descriptor)> on_accept_;
  Accept accept_;
  Watch watch_;
  Descriptor spare_;  // Given up for a moment, to hang up on a caller.
};

}  // namespace urnic::base
