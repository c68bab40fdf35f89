// How the two ends of a local iWARP connection learn each other's QP, which MPA does not carry and
// the direct path needs. The daemon keeps these from a connect until its reply.
#pragma once

#include <map>

#include "adapter/cm/connection.hpp"

namespace urnic::cm {

struct QpExchange {
  // The caller's TCP socket, which nobody else can have.
  Address tcp_address{};
  uint16_t tcp_port = 0;
  Route route{};
  Qpn caller{};
  Qpn listener{};
};

class QpExchangeTable {
 public:
  void announce(Slot owner, const QpExchange& call) { calls_[key_of(call)] = {owner, call}; }

  // Returns the call from that socket, having noted `asked.listener` in it. Its caller is 0 if the
  // socket is no neighbour's.
  QpExchange answer(const QpExchange& asked) {
    const auto found = calls_.find(key_of(asked));
    if (found == calls_.end()) return {};
    found->second.call.listener = asked.listener;
    return found->second.call;
  }

  // Returns the call, and forgets it.
  QpExchange conclude(const QpExchange& asked) {
    const auto node = calls_.extract(key_of(asked));
    return node ? node.mapped().call : QpExchange{};
  }

  void forget_all(Slot owner) {
    std::erase_if(calls_, [owner](const auto& entry) { return entry.second.owner == owner; });
  }

 private:
  struct Entry {
    Slot owner;
    QpExchange call;
  };
  using SocketName = std::pair<Address, uint16_t>;

  static SocketName key_of(const QpExchange& call) { return {call.tcp_address, call.tcp_port}; }

  std::map<SocketName, Entry> calls_;
};

}  // namespace urnic::cm
