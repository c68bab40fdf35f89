// How the two ends of a local iWARP connection learn each other's QP, which MPA does not carry and
// the direct path needs. The daemon keeps these from a connect until its reply.
#pragma once

#include <map>

#include "adapter/cm/connection.hpp"

namespace urnic::cm {

struct QpExchange {
  // The address of the active side's TCP socket, which is unique on this host.
  Address tcp_address{};
  uint16_t tcp_port = 0;
  Route route{};
  Qpn active_qpn{};
  Qpn passive_qpn{};
};

class QpExchangeTable {
 public:
  void begin(Slot owner, const QpExchange& exchange) {
    exchanges_[key_of(exchange)] = {owner, exchange};
  }

  // Stores `wanted.passive_qpn` and returns the exchange. It is empty if the peer is not local.
  QpExchange reply(const QpExchange& wanted) {
    const auto found = exchanges_.find(key_of(wanted));
    if (found == exchanges_.end()) return {};
    found->second.exchange.passive_qpn = wanted.passive_qpn;
    return found->second.exchange;
  }

  // Returns the exchange, and removes it.
  QpExchange end(const QpExchange& wanted) {
    const auto node = exchanges_.extract(key_of(wanted));
    return node ? node.mapped().exchange : QpExchange{};
  }

  void remove_all(Slot owner) {
    std::erase_if(exchanges_, [owner](const auto& entry) { return entry.second.owner == owner; });
  }

 private:
  struct Entry {
    Slot owner;
    QpExchange exchange;
  };
  using SocketName = std::pair<Address, uint16_t>;

  static SocketName key_of(const QpExchange& exchange) {
    return {exchange.tcp_address, exchange.tcp_port};
  }

  std::map<SocketName, Entry> exchanges_;
};

}  // namespace urnic::cm
