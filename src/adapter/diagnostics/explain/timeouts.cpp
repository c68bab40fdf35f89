#include "adapter/diagnostics/explain/timeouts.hpp"

#include "adapter/core/retry_budget.hpp"
#include "adapter/core/transitions.hpp"

namespace urnic::explain {
namespace {

// Returns false if the peer is a living QP.
bool explain_absence(const nic::QueuePair& qp, const Peer& peer, Story& story) {
  const bool was_ours = peer.board != nullptr && peer.status().peer == qp.number();
  if (peer.board != nullptr && !peer.board->owner_lives() && (was_ours || peer.exists())) {
    story.narrow_cause("exited");
    story.add("the peer is gone: process {}, which had QP {:#x}, has exited or closed the device",
              peer.board->pid, raw(peer.number));
  } else if (peer.exists()) {
    return false;
  } else if (was_ours) {
    story.narrow_cause("destroyed");
    story.add("the peer is gone: process {} has destroyed QP {:#x}", peer.board->pid,
              raw(peer.number));
  } else {
    story.narrow_cause("no such QP");
    story.add("dest_qp_num is {:#x}, but no process of this fabric has that QP", raw(peer.number));
  }
  return true;
}

void explain_disagreement(const nic::QueuePair& qp, const Peer& peer, Story& story) {
  const observe::QpStatus& theirs = peer.status();
  const auto state = static_cast<ibv_qp_state>(theirs.state);
  const std::string name =
      base::format("the peer, QP {:#x} (pid {}),", raw(peer.number), peer.board->pid);
  if (state < IBV_QPS_RTR) {
    story.narrow_cause("not ready");
    story.add("{} is not ready: it is in {}, and receives only from RTR on", name,
              nic::name_of(state));
    story.add("send only once the peer has said that its QP is connected");
  } else if (theirs.service != qp.service()) {
    story.narrow_cause("service");
    story.add("{} is {}, but this QP is {}", name, name_of(theirs.service), name_of(qp.service()));
  } else if (theirs.peer != qp.number()) {
    story.narrow_cause("other QP");
    story.add("{} has dest_qp_num {:#x}, but this QP is {:#x}", name, raw(theirs.peer),
              raw(qp.number()));
  } else if (state == IBV_QPS_ERR) {
    story.narrow_cause("in error");
    story.add("{} is in the error state: it has failed, or was disconnected", name);
  } else if (theirs.peer_address != qp.path().destination) {
    story.narrow_cause("other GID");
    story.add("{} has the dgid {}, but this QP's GID is {}", name, theirs.peer_address.text(),
              qp.path().destination.text());
  } else if (theirs.receive_psn != qp.attributes().sq_psn) {
    story.narrow_cause("PSN");
    story.add("the PSNs differ: this QP's sq_psn is {0:#x} ({0}),", qp.attributes().sq_psn);
    story.add("but {0} has rq_psn {1:#x} ({1})", name, theirs.receive_psn);
  } else {
    story.add("{} is connected rightly, so it was stopped, too slow or out of descriptors,", name);
    story.add("or --faults lost every try; raise timeout or retry_cnt");
  }
}

}  // namespace

std::string why_unreachable(const port::Host& host, const Address& address) {
  if (host.is_private()) {
    return base::format("{} is not on this host; give `urnic run` an --interface that reaches it",
                        address.text());
  }
  return base::format("the interface {} has no address that reaches {}", host.interface(),
                      address.text());
}

void explain_silence(const nic::QueuePair& qp, const Peer& peer, const port::Host& host,
                     Story& story) {
  const Path& path = qp.path();
  story.narrow_cause(path.reach);
  if (path.reach == Path::Reach::nowhere) {
    story.add("the GID is wrong or out of reach: {}", why_unreachable(host, path.destination));
    story.add("this host's GID 0 is {}", host.gids().front().text());
  } else if (path.reach == Path::Reach::this_host) {
    if (!explain_absence(qp, peer, story)) explain_disagreement(qp, peer, story);
  } else if (qp.status().requests != 0) {
    story.narrow_cause("stopped");
    story.add(
        "QP {:#x} at {} answered {} and then stopped: it is gone or in error, or the network is "
        "down",
        raw(qp.peer()), path.destination.text(), counted(qp.status().requests, "request"));
  } else {
    story.add("nothing ever came back from QP {:#x} at {}, UDP port {}, for PSN {:#x}",
              raw(qp.peer()), path.destination.text(), host.nominal_port(), qp.attributes().sq_psn);
    story.add("check that it is in RTR, with dest_qp_num {:#x}, dgid {} and that rq_psn,",
              raw(qp.number()), host.address(path.destination.family()).value_or(Address{}).text());
    story.add("and that no firewall drops the port");
  }
  if (const std::optional<Duration> timeout = nic::timeout_of(qp)) {
    story.add("it had {} of {} (retry_cnt {}, timeout {})",
              counted(qp.attributes().retry_cnt + 1U, "wait"), in_words(*timeout),
              qp.attributes().retry_cnt, qp.attributes().timeout);
  }
}

void name_suitor(const nic::QueuePair& qp, Neighbours& neighbours, Story& story) {
  for (unsigned number = 1; number <= last_slot; ++number) {
    const Slot slot{static_cast<uint8_t>(number)};
    const control::Noticeboard* board = neighbours.latest_board(slot);
    if (board == nullptr || !board->owner_lives()) continue;
    for (uint32_t index = 0; index < qpns_per_slot; ++index) {
      const Qpn other = qpn_at(slot, static_cast<uint16_t>(index));
      if (other == qp.peer() || !board->gauges.live_qps[index] ||
          !board->qps[index].is_connected_to(qp.number())) {
        continue;
      }
      return story.add("the QP that is connected to this one is {:#x} (pid {})", raw(other),
                       board->pid);
    }
  }
}

}  // namespace urnic::explain
