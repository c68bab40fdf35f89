#include "adapter/diagnostics/explain/timeouts.hpp"

#include "adapter/core/gid_table.hpp"
#include "adapter/core/retries.hpp"
#include "adapter/core/transitions.hpp"
#include "base/pretend_hosts.hpp"

namespace urnic::explain {
namespace {

void explain_mismatch(const core::QueuePair& qp, const Peer& peer, Explanation& explanation) {
  const core::QpStatus& theirs = peer.status();
  const auto state = static_cast<ibv_qp_state>(theirs.state);
  const std::string name =
      base::format("the peer, QP {:#x} (pid {}),", raw(peer.number), peer.shared_state->pid);
  if (state < IBV_QPS_RTR) {
    explanation.narrow_cause("not ready");
    explanation.add("{} is not ready: it is in {}, and receives only from RTR on", name,
                    core::name_of(state));
    explanation.add("send only once the peer has said that its QP is connected");
  } else if (theirs.service != qp.service()) {
    explanation.narrow_cause("service");
    explanation.add("{} is {}, but this QP is {}", name, name_of(theirs.service),
                    name_of(qp.service()));
  } else if (theirs.peer != qp.number()) {
    explanation.narrow_cause("other QP");
    explanation.add("{} has dest_qp_num {:#x}, but this QP is {:#x}", name, raw(theirs.peer),
                    raw(qp.number()));
  } else if (state == IBV_QPS_ERR) {
    explanation.narrow_cause("in error");
    explanation.add("{} is in the error state: it has failed, or was disconnected", name);
  } else if (theirs.peer_address != qp.path().destination) {
    explanation.narrow_cause("other GID");
    explanation.add("{} has the dgid {}, but this QP's GID is {}", name, theirs.peer_address.text(),
                    qp.path().destination.text());
  } else if (theirs.receive_psn != qp.attributes().sq_psn) {
    explanation.narrow_cause("PSN");
    explanation.add("the PSNs differ: this QP's sq_psn is {0:#x} ({0}),", qp.attributes().sq_psn);
    explanation.add("but {0} has rq_psn {1:#x} ({1})", name, theirs.receive_psn);
  } else {
    explanation.add("{} is connected rightly, so it was stopped, too slow or out of descriptors,",
                    name);
    explanation.add("or --faults lost every try; raise {} or {}", field_names(qp).timeout,
                    field_names(qp).retries);
  }
}

}  // namespace

bool explain_missing_peer(const core::QueuePair& qp, const Peer& peer, Explanation& explanation) {
  const bool was_ours = peer.shared_state != nullptr && peer.status().peer == qp.number();
  if (peer.shared_state != nullptr && !peer.shared_state->is_alive() &&
      (was_ours || peer.exists())) {
    explanation.narrow_cause("exited");
    explanation.add(
        "the peer is gone: process {}, which had QP {:#x}, has exited or closed the device",
        peer.shared_state->pid, raw(peer.number));
  } else if (peer.exists()) {
    return false;
  } else if (was_ours) {
    explanation.narrow_cause("destroyed");
    explanation.add("the peer is gone: process {} has destroyed QP {:#x}", peer.shared_state->pid,
                    raw(peer.number));
  } else {
    explanation.narrow_cause("no such QP");
    explanation.add("dest_qp_num is {:#x}, but no process of this fabric has that QP",
                    raw(peer.number));
  }
  return true;
}

std::optional<std::string> why_cut_off(const core::Host& host, const Address& address) {
  const core::Condition& own = host.condition();
  if (own.link_is_down != 0) return base::format("the link of {} is down", host.interface());
  if (!own.is_up()) return "this device's port is down, as `urnic fault` asked";
  if (host.is_partitioned_from(address)) {
    const std::string here = base::host_name(base::host_of(host.addresses().front()));
    return base::format(
        "a partition lies between {0} and {1}, which has {2}; `urnic fault {0} heal={1}` ends it",
        here, base::host_name(base::host_of(address)), address.text());
  }
  if (const auto sibling = host.sibling_with(address);
      sibling && !host.conditions().devices[*sibling].is_up()) {
    return base::format("the port of the device with {} is down", address.text());
  }
  return std::nullopt;
}

std::string why_unreachable(const core::Host& host, const Address& address) {
  if (host.is_private()) {
    return base::format("{} is not on this host; give `urnic run` an --interface that reaches it",
                        address.text());
  }
  return base::format("the interface {} has no address or route that reaches {}", host.interface(),
                      address.text());
}

void explain_timeout(const core::QueuePair& qp, const Peer& peer, const core::Host& host,
                     Explanation& explanation) {
  const Path& path = qp.path();
  explanation.narrow_cause(path.reach);
  if (const std::optional<std::string> fault = why_cut_off(host, path.destination)) {
    explanation.narrow_cause(*fault);
    explanation.add("{}", *fault);
    explanation.better_fix = "connect anew once the fault has ended, or fail over to another path";
  } else if (path.reach == Path::Reach::this_host &&
             path.destination != host.address(path.destination.family())) {
    explanation.narrow_cause("moved");
    explanation.add("it is connected to {}, which `urnic fault` has taken from the device",
                    path.destination.text());
    explanation.better_fix = "after IBV_EVENT_GID_CHANGE, exchange GIDs and connect anew";
  } else if (path.reach == Path::Reach::nowhere) {
    explanation.add("the GID is wrong or out of reach: {}",
                    why_unreachable(host, path.destination));
    explanation.add("this host's GID {} is {}",
                    core::GidTable(host).index_for(host.addresses().front().family()),
                    host.addresses().front().text());
  } else if (path.reach == Path::Reach::this_host) {
    if (!explain_missing_peer(qp, peer, explanation)) explain_mismatch(qp, peer, explanation);
  } else if (qp.is_set_by_cm && qp.status().requests == 0) {
    explanation.add(
        "QP {:#x} at {} was connected, but never answered: it is gone or in error, or the network "
        "is down",
        raw(qp.peer()), path.destination.text());
  } else if (qp.status().requests != 0) {
    explanation.narrow_cause("stopped");
    explanation.add(
        "QP {:#x} at {} answered {} and then stopped: it is gone or in error, or the network is "
        "down",
        raw(qp.peer()), path.destination.text(), counted(qp.status().requests, "request"));
  } else {
    explanation.add("nothing ever came back from QP {:#x} at {}, UDP port {}, for PSN {:#x}",
                    raw(qp.peer()), path.destination.text(), host.nominal_port(),
                    qp.attributes().sq_psn);
    explanation.add("check that it is in RTR, with dest_qp_num {:#x}, dgid {} and that rq_psn,",
                    raw(qp.number()),
                    host.address(path.destination.family()).value_or(Address{}).text());
    explanation.add("and that no firewall drops the port");
  }
  if (const std::string_view plan = host.condition().plan_text(); !plan.empty())
    explanation.add("`urnic fault` has given this device {}", plan);
  if (const std::optional<Duration> timeout = core::rto_of(qp)) {
    explanation.add("it had {} of {} ({} {}, {} {})", counted(core::tries_of(qp), "wait"),
                    in_words(*timeout), field_names(qp).retries, qp.attributes().retry_cnt,
                    field_names(qp).timeout, qp.attributes().timeout);
  }
}

void name_connected_qp(const core::QueuePair& qp, fabric::LocalPeers& local_peers,
                       Explanation& explanation) {
  for (unsigned number = 1; number <= last_slot; ++number) {
    const Slot slot{static_cast<uint8_t>(number)};
    const fabric::SharedState* shared_state = local_peers.latest_state(slot);
    if (shared_state == nullptr || !shared_state->is_alive()) continue;
    for (uint32_t index = 0; index < qpns_per_slot; ++index) {
      const Qpn other = qpn_at(slot, static_cast<uint16_t>(index));
      if (other == qp.peer() || !shared_state->statistics.live_qps[index] ||
          !shared_state->qps[index].is_connected_to(qp.number())) {
        continue;
      }
      return explanation.add("the QP that is connected to this one is {:#x} (pid {})", raw(other),
                             shared_state->pid);
    }
  }
}

}  // namespace urnic::explain
