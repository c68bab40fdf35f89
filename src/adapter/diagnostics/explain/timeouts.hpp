// Why a peer never answered.
#pragma once

#include "adapter/core/host.hpp"
#include "adapter/diagnostics/explain/explanation.hpp"
#include "adapter/diagnostics/explain/peer.hpp"

namespace urnic::explain {

// Returns false, and adds nothing, if the peer is a living QP.
bool explain_missing_peer(const core::QueuePair& qp, const Peer& peer, Explanation& explanation);
void explain_timeout(const core::QueuePair& qp, const Peer& peer, const core::Host& host,
                     Explanation& explanation);

// Names a local QP that is connected to this one, if that is not its `peer`. Asks the daemon about
// every slot, so it is only for an explanation that will be reported.
void name_connected_qp(const core::QueuePair& qp, fabric::LocalPeers& local_peers,
                       Explanation& explanation);

// The injected fault or dead link that stops packets to `address`, or nothing.
std::optional<std::string> why_cut_off(const core::Host& host, const Address& address);

// Why no packet can go to `address`, and what would work.
std::string why_unreachable(const core::Host& host, const Address& address);

}  // namespace urnic::explain
