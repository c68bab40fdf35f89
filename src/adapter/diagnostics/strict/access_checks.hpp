// The check `stale-memory`: whether the bytes that a request touches are still the program's.
#pragma once

#include "adapter/diagnostics/explain/explanation.hpp"
#include "adapter/diagnostics/explain/post_table.hpp"
#include "adapter/diagnostics/strict/address_space.hpp"
#include "fabric/peer_state.hpp"

namespace urnic::strict {

class AccessChecks final : core::QueueObserver {
 public:
  AccessChecks(core::Nic& nic, explain::PostTable& posts, fabric::SharedHeader& own,
               fabric::LocalPeers& peers);
  AccessChecks(const AccessChecks&) = delete;

  void on_registration(const core::KeyEntry& region) const;
  void on_region_end(const core::KeyEntry& region) const;

  // The stack frame that holds a buffer, for its PostNote.
  trace::StackFrame frame_of(std::span<const ibv_sge> sges) const;
  void check_request(const core::QueuePair& qp, const core::SendWqe& wqe,
                     std::span<const ibv_sge> sges, const explain::PostNote& note) const;
  // Returns false if the message must not land, because our own frames may be there by now.
  bool check_receive(Qpn qp, uint64_t wr_id, std::span<const ibv_sge> sges, uint32_t bytes,
                     const explain::PostNote& note) const;

 private:
  struct Access {
    Qpn qp;
    bool writes;
    std::function<std::string()> name;
    explain::PostNote note{};
  };

  bool check_buffer(const Access& access, std::span<const ibv_sge> sges, uint64_t bytes) const;
  // Returns whether there was a finding.
  bool check_bytes(const Access& access, const core::KeyEntry& region, base::Range bytes) const;
  bool report(const Access& access, base::Range bytes, const Hazard& hazard) const;
  void tell_address_sanitizer(const Access& access, const core::KeyEntry& region,
                              base::Range bytes) const;

  void on_located(core::QueuePair& qp, const Request& request,
                  const core::Segments& bytes) override;
  void on_send_completed(core::QueuePair& qp, uint64_t position, const core::SendWqe& wqe,
                         core::Failure failure) override;

  core::Nic& nic_;
  explain::PostTable& posts_;
  fabric::SharedHeader& own_;
  fabric::LocalPeers& peers_;
  AddressSpace* space_ = nullptr;  // Null if the check is off.
};

// The shared state of a connected QP's peer, if that is a live local process.
const fabric::SharedHeader* local_peer_of(const core::QueuePair& qp, fabric::LocalPeers& peers);

}  // namespace urnic::strict
