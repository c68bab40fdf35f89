// Joins RoCE's connection manager to the wire, and to the daemon, which owns QP1.
#pragma once

#include "adapter/cm/ib_cm.hpp"
#include "adapter/transport/parts.hpp"
#include "adapter/transport/roce/engine/port.hpp"

namespace urnic::roce {

class CmPath final : cm::MadSender {
 public:
  CmPath(const transport::Parts& parts, Port& port, std::function<void()> flush);

  cm::IbCm& cm() { return cm_; }
  // Takes a packet for QP1 that the daemon has forwarded.
  void receive(const protocol::Packet& packet, const Origin& origin);

 private:
  void send(const Address& to, const cm::Message& message) override;
  void set_exit_message(uint32_t local_id, const cm::ExitMessage& exit_message) override;

  transport::Parts parts_;
  Port& port_;
  std::function<void()> flush_;  // Sends the data packets that have been built.
  cm::IbManager manager_;
  cm::IbCm cm_;
  // Indexes into the shared state's exit messages.
  std::map<uint32_t, uint32_t> index_by_id_;
  std::vector<uint32_t> free_indexes_;
};

}  // namespace urnic::roce
