#include "fabric/ports.hpp"

#include <bit>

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
  const auto [bound, is_new] = bindings_.try_emplace(wanted.token);
  if (is_new && free_indexes_.empty()) {
    bound->second.index = membership_.shared_state().binding_count++;
    // So that releasing needs no memory.
    free_indexes_.reserve(std::bit_ceil(bindings_.size()));
  } else if (is_new) {
    bound->second.index = free_indexes_.back();
    free_indexes_.pop_back();
  }
  bound->second.binding = binding = wanted;
  publish(bound->second.index, binding);
}

void Ports::release(const cm::Binding& binding) {
  const auto bound = bindings_.extract(binding.token);
  if (!bound) return;
  publish(bound.mapped().index, {});
  free_indexes_.push_back(bound.mapped().index);
  membership_.call_ignoring_errors({.command = Command::release, .binding = binding});
}

void Ports::publish(uint32_t index, const cm::Binding& binding) const {
  auto& published = membership_.shared_state().bindings;
  if (index < published.size()) published[index] = binding;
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
  for (const auto& [token, bound] : bindings_) {
    try {
      membership_.call({.command = Command::bind, .binding = bound.binding});
    } catch (const base::Error& error) {
      log::report("lost port",
                  base::format("lost a port while the daemon was restarted: {}", error.what()));
    }
  }
}

}  // namespace urnic::fabric
