#include "base/listener.hpp"

#include <sys/eventfd.h>

#include <cerrno>

namespace urnic::base {

// The watch is edge-triggered, so a connection that cannot be accepted wakes us only once.
Listener::Listener(Poller& poller, Descriptor socket, std::function<void(Descriptor)> on_accept,
                   Accept accept, TurnAway turn_away)
    : on_accept_(std::move(on_accept)),
      accept_(accept),
      turn_away_(turn_away),
      watch_(
          poller, std::move(socket), [this] { accept_all(); }, Watch::Trigger::on_arrival) {
  keep_spare();
}

void Listener::keep_spare() {
  if (!spare_) spare_ = Descriptor(eventfd(0, EFD_CLOEXEC));
}

void Listener::accept_all() {
  for (bool more = true; more; keep_spare()) {
    if (Descriptor connection = accept_(watch_.descriptor())) {
      try {
        on_accept_(std::move(connection));
      } catch (const std::exception&) {
        // The connection's socket has closed, which the other end takes as a refusal.
      }
    } else if (errno == EMFILE || errno == ENFILE) {
      spare_.close();
      const Descriptor unwanted = accept_(watch_.descriptor());
      more = static_cast<bool>(unwanted);
      if (more && turn_away_ != nullptr) turn_away_(unwanted);
    } else {
      more = false;
    }
  }
}

}  // namespace urnic::base
