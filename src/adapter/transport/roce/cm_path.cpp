#include "adapter/transport/roce/cm_path.hpp"

#include "adapter/diagnostics/trace/trace.hpp"

namespace urnic::runtime {

CmPath::CmPath(const port::Host& host, nic::Nic& nic, Membership& membership, WirePath& wire,
               direct::Exchange& exchange)
    : host_(host),
      counters_(nic.counters),
      membership_(membership),
      transmitter_(wire.transmitter()),
      exchange_(exchange),
      manager_(nic.agenda, *this, nic.slot(),
               static_cast<uint32_t>(nic.agenda.now().time_since_epoch() / 1us)) {
  wire.on_management_packet(
      [this](const wire::Packet& packet, const Origin& origin) { receive(packet, origin); });
}

void CmPath::send(const Address& to, const cm::Message& message) {
  // It must not overtake data.
  transmitter_.flush();
  trace::cm_sent(to, message);
  auto packet = wire::cm_packet(message);
  transmitter_.port().send({host_.path_to(to, to.family()), daemon_slot, packet.size(), packet});
}

void CmPath::bequeath(uint32_t local_id, const cm::Farewell& farewell) {
  control::Noticeboard& board = membership_.board();
  const auto [known, is_new] = place_by_id_.try_emplace(local_id);
  if (is_new && vacant_places_.empty()) {
    known->second = board.farewell_count++;
  } else if (is_new) {
    known->second = vacant_places_.back();
    vacant_places_.pop_back();
  }
  board.farewells[known->second] = farewell;
  if (farewell.kind != cm::Message::Kind::none) return;
  vacant_places_.push_back(known->second);
  place_by_id_.erase(known);
}

void CmPath::receive(const wire::Packet& packet, const Origin& origin) {
  const std::optional<cm::Message> message = wire::parse_cm(packet);
  if (!message) return counters_.add(observe::Counter::drops_malformed);
  // What a neighbour sent or acknowledged before this message comes first.
  exchange_.drain();
  trace::cm_received(origin.source, *message);
  manager_.receive(origin.source, *message);
}

}  // namespace urnic::runtime
