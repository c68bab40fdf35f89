#include "adapter/transport/roce/cm_path.hpp"

#include "adapter/diagnostics/trace/trace.hpp"

namespace urnic::roce {

CmPath::CmPath(const transport::Parts& parts, Port& port, std::function<void()> flush)
    : parts_(parts),
      port_(port),
      flush_(std::move(flush)),
      manager_(parts.nic.scheduler, *this, parts.nic.slot(),
               static_cast<uint32_t>(parts.nic.scheduler.now().time_since_epoch() / 1us)),
      cm_(manager_, parts.host.guid(), core::mtu_holding(parts.host.mtu_bytes())) {}

void CmPath::send(const Address& to, const cm::Message& message) {
  // A MAD must not overtake data packets.
  flush_();
  trace::cm_sent(to, message);
  auto packet = protocol::cm_packet(message);
  port_.send({parts_.host.path_to(to, to.family()), daemon_slot, packet.size(), packet});
}

void CmPath::set_exit_message(uint32_t local_id, const cm::ExitMessage& exit_message) {
  fabric::SharedState& shared_state = parts_.membership.shared_state();
  const auto [known, is_new] = index_by_id_.try_emplace(local_id);
  if (is_new && free_indexes_.empty()) {
    known->second = shared_state.exit_message_count++;
  } else if (is_new) {
    known->second = free_indexes_.back();
    free_indexes_.pop_back();
  }
  assert(known->second < shared_state.exit_messages.size());
  shared_state.exit_messages[known->second] = exit_message;
  if (exit_message.kind != cm::Message::Kind::none) return;
  free_indexes_.push_back(known->second);
  index_by_id_.erase(known);
}

void CmPath::receive(const protocol::Packet& packet, const Origin& origin) {
  const std::optional<cm::Message> message = protocol::parse_cm(packet);
  if (!message) return parts_.nic.counters.add(core::Counter::drops_malformed);
  // What a local peer sent or acknowledged on the direct path before this MAD comes first.
  parts_.channels.drain();
  trace::cm_received(origin.source, *message);
  manager_.receive(origin.source, *message);
}

}  // namespace urnic::roce
