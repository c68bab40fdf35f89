#include "fabric/daemon/cm_router.hpp"

namespace urnic::daemon {
namespace {

void send(Network& network, const Address& to, const cm::Message& message) {
  auto packet = protocol::cm_packet(message);
  network.sender().send(
      {network.host().path_to(to, to.family()), daemon_slot, packet.size(), packet});
}

}  // namespace

void CmRouter::remove_client(Slot slot) {
  has_client_.reset(raw(slot));
  ports_.release_all(slot);
}

void CmRouter::send_exit_messages(const fabric::SharedStateView& shared_state, Network& network) {
  const size_t count =
      std::min<size_t>(shared_state->exit_message_count, shared_state->exit_messages.size());
  for (const cm::ExitMessage& exit_message : std::span(shared_state->exit_messages).first(count)) {
    const cm::Message message = exit_message.message();
    if (message.has_known_kind()) send(network, exit_message.peer, message);
  }
}

// A local REQ without a listener is rejected only when repeated: see cm::wait_for_local_listener.
bool CmRouter::is_first_local_request(const cm::Message& message, const Origin& origin) {
  if (!message.opens_connection() || origin.source != origin.destination) return false;
  if (ignored_requests_.size() > cm::max_connections) ignored_requests_.clear();
  if (ignored_requests_.erase(message.local_id) != 0) return false;
  ignored_requests_.insert(message.local_id);
  return true;
}

bool CmRouter::route(const protocol::Packet& packet, const Origin& origin, ConstBytes bytes,
                     Network& network) {
  const std::optional<cm::Message> message = protocol::parse_cm(packet);
  if (!message) return false;

  if (message->kind == cm::Message::Kind::rej && message->remote_id == 0) {
    // The active side sent REJ before any REP, and a REJ does not name the port.
    for (const Slot slot : ports_.listening_slots()) network.sender().forward(slot, origin, bytes);
    return true;
  }
  const std::optional<Slot> slot = message->opens_connection() ? ports_.listener_for(*message)
                                                               : cm::slot_of_id(message->remote_id);
  if (slot && has_client_.test(raw(*slot))) {
    network.sender().forward(*slot, origin, bytes);
  } else if (slot && message->opens_connection()) {
    // The listener has not joined this daemon yet, and a later try will reach it.
  } else if (const auto answer = cm::reply_to_unmatched(*message);
             answer && !is_first_local_request(*message, origin)) {
    send(network, origin.source, *answer);
  }
  return true;
}

}  // namespace urnic::daemon
