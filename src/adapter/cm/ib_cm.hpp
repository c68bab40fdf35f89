// RoCE's connection manager as librdmacm needs it: offers and reports to and from its messages.
#pragma once

#include "adapter/cm/connection.hpp"
#include "adapter/cm/ib_manager.hpp"

namespace urnic::cm {

class Translator final : Listener {
 public:
  Translator(Manager& manager, uint64_t guid, ibv_mtu port_mtu)
      : manager_(manager), guid_(guid), port_mtu_(port_mtu) {}

  void listen(Reception& reception);
  std::unique_ptr<Dialogue> connect(const Route& route, const Offer& request, Client& client);

 private:
  Verdict consider(const Message& request) override;
  void on_request(Connection& connection, const Message& request) override;

  Manager& manager_;
  uint64_t guid_;
  ibv_mtu port_mtu_;
  Reception* reception_ = nullptr;
};

}  // namespace urnic::cm
