#include "adapter/transport/roce/cm_path.hpp"

#include "adapter/diagnostics/trace/trace.hpp"

namespace urnic::roce {

CmPath::CmPath(const core::Host& host, core::Nic& nic, fabric::Membership& membership,
               WirePath& wire, direct::ChannelSet& channels)
    : host_(host),
      counters_(nic.counters),
      membership_(membership),
      transmitter_(wire.transmitter()),
      channels_(channels),
      manager_(nic.scheduler, *this, nic.slot(),
               static_cast<uint32_t>(nic.scheduler.now().time_since_epoch() / 1us)) {
  wire.on_management_packet(
      [this](const protocol::Packet& packet, const Origin& origin) { receive(packet, origin); });
}

void CmPath::send(const Address& to, const cm::Message& message) {
  // It must not overtake data.
  transmitter_.flush();
  trace::cm_sent(to, message);
  auto packet = protocol::cm_packet(message);
  transmitter_.port().send({host_.path_to(to, to.family()), daemon_slot, packet.size(), packet});
}

void CmPath::set_exit_message(uint32_t local_id, const cm::ExitMessage& exit_message) {
  fabric::SharedState& shared_state = membership_.shared_state();
  const auto [known, is_new] = place_by_id_.try_emplace(local_id);
  if (is_new && vacant_places_.empty()) {
    known->second = shared_state.exit_message_count++;
  } else if (is_new) {
    known->second = vacant_places_.back();
    vacant_places_.pop_back();
  }
  shared_state.exit_messages[known->second] = exit_message;
  if (exit_message.kind != cm::Message::Kind::none) return;
  vacant_places_.push_back(known->second);
  place_by_id_.erase(known);
}

void CmPath::receive(const protocol::Packet& packet, const Origin& origin) {
  const std::optional<cm::Message> message = protocol::parse_cm(packet);
  if (!message) return counters_.add(core::Counter::drops_malformed);
  // What a neighbour sent or acknowledged before this message comes first.
  channels_.drain();
  trace::cm_received(origin.source, *message);
  manager_.receive(origin.source, *message);
}

}  // namespace urnic::roce
