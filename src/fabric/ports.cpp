#include "fabric/ports.hpp"

#include "adapter/diagnostics/log.hpp"
#include "base/error.hpp"

namespace urnic::fabric {

Ports::Ports(Membership& membership) : membership_(membership) {
  membership.on_rejoin([this] { restore_bindings(); });
}

void Ports::bind(cm::Binding& binding) {
  cm::Binding wanted = binding;
  if (wanted.token == 0) wanted.token = new_token();
  wanted.port =
      membership_.call_or_restart_daemon({.command = Command::bind, .binding = wanted}).reply.port;
  bindings_[wanted.token] = binding = wanted;
}

void Ports::release(const cm::Binding& binding) {
  if (bindings_.erase(binding.token) != 0) {
    membership_.call_ignoring_errors({.command = Command::release, .binding = binding});
  }
}

std::string Ports::describe_listeners() {
  try {
    if (const auto answer = membership_.call({Command::list_listeners}))
      return answer->reply.text.data();
  } catch (const base::Error&) {
    // The explanation is still useful without the list.
  }
  return "its listeners are not known";
}

void Ports::restore_bindings() {
  for (const auto& [token, binding] : bindings_) {
    try {
      membership_.call({.command = Command::bind, .binding = binding});
    } catch (const base::Error& error) {
      log::report("lost port",
                  base::format("lost a port while the daemon was restarted: {}", error.what()));
    }
  }
}

}  // namespace urnic::fabric
