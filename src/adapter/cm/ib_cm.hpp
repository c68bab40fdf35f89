// RoCE's CM as librdmacm needs it: converts between MADs and ConnParam or Event.
#pragma once

#include "adapter/cm/connection.hpp"
#include "adapter/cm/ib_manager.hpp"

namespace urnic::cm {

class IbCm final : Listener {
 public:
  IbCm(IbManager& manager, uint64_t guid, ibv_mtu port_mtu)
      : manager_(manager), guid_(guid), port_mtu_(port_mtu) {}

  void listen(Listeners& listeners);
  std::unique_ptr<Connection> connect(const Route& route, const ConnParam& request,
                                      EventHandler& handler);

 private:
  Verdict consider(const Message& request) override;
  void on_request(IbConnection& connection, const Message& request) override;

  IbManager& manager_;
  uint64_t guid_;
  ibv_mtu port_mtu_;
  Listeners* listeners_ = nullptr;
};

}  // namespace urnic::cm
