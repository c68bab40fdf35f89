#include "adapter/cm/ib_manager.hpp"

#include "base/error.hpp"

namespace urnic::cm {

IbConnection& IbManager::add(const Address& peer, const Message& first, bool active) {
  assert(size() < max_connections);
  uint32_t id = 0;
  do {
    id = uint32_t{raw(slot_)} << 24 | (next_number_++ & mask_24_bits);
  } while (by_local_id_.contains(id));

  const RemoteName name{peer, first.local_id};
  const auto erase = [this, id, name, active] {
    if (!active) passive_.erase(name);
    by_local_id_.erase(id);
  };
  auto connection =
      std::make_unique<IbConnection>(scheduler_, mad_sender_, peer, id, first, active, erase);
  if (!active) passive_[name] = connection.get();
  return *(by_local_id_[id] = std::move(connection));
}

IbConnection& IbManager::connect(const Address& peer, const Message& request, Observer& observer) {
  if (size() == max_connections) {
    base::refuse(ENOMEM, "this process has {} connections, which is the limit", size());
  }
  IbConnection& connection = add(peer, request, true);
  connection.observe(observer);
  return connection;
}

IbConnection* IbManager::find(const Address& from, const Message& message) const {
  // An active side that sends REJ before our REP does not know our id.
  if (message.opens_connection() || message.remote_id == 0) {
    const auto found = passive_.find({from, message.local_id});
    return found != passive_.end() ? found->second : nullptr;
  }
  const auto found = by_local_id_.find(message.remote_id);
  if (found == by_local_id_.end()) return nullptr;
  IbConnection& connection = *found->second;
  const bool ids_agree = connection.remote_id() == 0 || message.local_id == 0 ||
                         connection.remote_id() == message.local_id;
  return connection.peer() == from && ids_agree ? &connection : nullptr;
}

void IbManager::receive(const Address& from, const Message& message) {
  if (IbConnection* connection = find(from, message)) return connection->receive(message);

  using enum Verdict;
  const auto verdict = message.opens_connection() && listener_ != nullptr
                           ? listener_->consider(message)
                           : no_listener;
  if (verdict == no_listener) {
    if (const auto answer = reply_to_unmatched(message)) mad_sender_.send(from, *answer);
  } else if (verdict == wanted && size() < max_connections) {
    listener_->on_request(add(from, message, false), message);
  }
  // Otherwise the REQ is dropped, and its retry may find room.
}

}  // namespace urnic::cm
