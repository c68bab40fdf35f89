// Gathers the connection manager's messages into operations: connect, disconnect and resolve.
#pragma once

#include <map>

#include "protocol/cm_message.hpp"
#include "tools/view/model/recording.hpp"

namespace urnic::view {

class Handshakes {
 public:
  explicit Handshakes(Recording& recording) : recording_(recording) {}

  // `step` is the message's packet or its arrival. Returns the operation that it belongs to.
  const Op& add(const protocol::CmMessage& message, Step step, uint32_t sender, uint32_t receiver);

 private:
  Op& open(Work work, const protocol::CmMessage& message, uint32_t sender, uint32_t receiver);
  Op* find(Work work, uint32_t id) const;

  Recording& recording_;
  // Keyed by the initiator's communication id.
  std::map<std::pair<Work, uint32_t>, Op*> ops_;
};

}  // namespace urnic::view
