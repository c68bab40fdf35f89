// --strict: takes the legal choices that break a program's assumptions, and reports the ones that
// it can see. Checks that keep no state are in core/, beside the rule that they change.
#pragma once

#include <list>

#include "adapter/diagnostics/explain/explanation.hpp"
#include "adapter/diagnostics/explain/post_table.hpp"

namespace urnic::strict {

class Auditor final : core::QueueObserver {
 public:
  Auditor(core::Nic& nic, explain::PostTable& posts);
  Auditor(const Auditor&) = delete;

  // A call to post has been refused. Reports it if a lenient adapter would have taken it.
  void on_refused_send(core::QueuePair& qp, const ibv_send_wr& request);
  // Refuses an address that Linux refuses on RoCE.
  void on_address(const ibv_ah_attr& address);
  // A receive is about to be posted.
  void on_receive(const core::ReceiveQueue& queue, const ibv_recv_wr& request);

  void on_staged(core::QueuePair& qp, core::SendWqe& wqe);
  // Commits the staged requests, but lets them go only a little later.
  void commit(core::QueuePair& qp);

  // The program polls or arms a CQ.
  void on_poll();
  void on_completions_taken();
  void poison(ibv_wc& wc) const;
  // Whether this arming of a CQ is to raise an event at once, with no CQE behind it.
  bool raises_spurious_event();

  // Returns how many bytes `grant` pins, in place of `before`. Refuses with ENOMEM what hardware
  // could
  // not pin.
  uint64_t pin(const core::Grant& grant, uint64_t before);
  void on_deregistration(const core::KeyEntry& region);

  // The program has stopped the QP, and so given up its WQEs.
  void forget(const core::QueuePair& qp);
  void forget(const core::ReceiveQueue& srq) { posts_.erase_all(&srq); }

 private:
  // A WQE posted since the last poll, so the program cannot know that it has completed.
  struct UnpolledWqe {
    const core::QueuePair* qp;
    core::SendWqe wqe;
    std::vector<ibv_sge> sges;
    explain::PostNote note;
  };

  struct Overtaker {
    Request request;
    std::vector<std::byte> payload;
  };

  // A READ of which the program has seen no completion.
  struct Read {
    const core::QueuePair* qp;
    const core::SendWqe* slot;  // Null once it has succeeded.
    core::SendWqe wqe;
    std::vector<Overtaker> overtakers;
  };

  bool checks(core::Check check) const { return nic_.profile.checks(check); }
  void on_send_completed(core::QueuePair& qp, uint64_t position, const core::SendWqe& wqe,
                         core::Failure failure) override;
  void on_receive_completed(core::QueuePair&, const core::RecvWqe& receive, const ibv_wc&,
                            core::CompletionQueue&) override {
    posts_.erase(posts_.id(receive.queue, receive.position));
  }
  void on_state_change(core::QueuePair& qp) override {
    if (qp.state() == IBV_QPS_RESET) on_destroy(qp);
  }
  void on_destroy(core::QueuePair& qp) override;
  void report(core::Check check, explain::Explanation explanation, trace::CallSite site,
              Qpn qp = {});

  std::optional<uint32_t> checksum_of(const core::QueuePair& qp, const core::SendWqe& wqe,
                                      std::span<const ibv_sge> sges) const;
  void verify_unchanged(const core::QueuePair& qp, const core::SendWqe& wqe,
                        std::span<const ibv_sge> sges, const explain::PostNote& note);
  void release_held();

  void check_read_order(core::QueuePair& qp, core::SendWqe& wqe, trace::CallSite site);
  void apply_overtaking_writes(core::QueuePair& qp, const core::SendWqe& wqe);

  core::Nic& nic_;
  explain::PostTable& posts_;
  std::vector<UnpolledWqe> unpolled_;
  std::vector<core::QueuePair*> held_;
  base::Timer hold_;
  std::list<Read> reads_;
  uint64_t armings_ = 0;
  uint64_t pinned_bytes_ = 0;
};

}  // namespace urnic::strict
