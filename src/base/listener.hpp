// Accepts connections on a listening socket, and closes those for which no descriptor is left.
#pragma once

#include "base/local_socket.hpp"
#include "base/poller.hpp"

namespace urnic::base {

class Listener {
 public:
  // Returns no descriptor, with errno set, if no connection can be accepted.
  using Accept = Descriptor (*)(const Descriptor& listener);
  // Gets a connection that is about to be closed for lack of descriptors.
  using TurnAway = void (*)(const Descriptor& connection);

  Listener(Poller& poller, Descriptor socket, std::function<void(Descriptor)> on_accept,
           Accept accept = accept_locally, TurnAway turn_away = nullptr);

  // Accepts all pending connections now, without waiting for the poller.
  void accept_all();

 private:
  void keep_spare();

  std::function<void(Descriptor)> on_accept_;
  Accept accept_;
  TurnAway turn_away_;
  Watch watch_;
  Descriptor spare_;  // Closed on EMFILE, to make room to accept and close a connection.
};

}  // namespace urnic::base
