// --strict: takes the legal choices that break a program's assumptions, and reports the ones that
// it can see. The checks that need no memory of their own are in nic/, by the rule that they
// change.
#pragma once

#include <list>

#include "adapter/core/observers.hpp"
#include "adapter/diagnostics/explain/explanation.hpp"

namespace urnic::strict {

class Auditor final : core::WqeObserver {
 public:
  explicit Auditor(core::Nic& nic);
  Auditor(const Auditor&) = delete;
  ~Auditor() { nic_.inspector = nullptr; }

  // A call to post has been refused. Reports it if a lenient adapter would have taken it.
  void on_refused_send(core::QueuePair& qp, const ibv_send_wr& request);
  // A receive is about to be posted. Returns from where.
  trace::CallSite on_receive(const core::ReceiveQueue& queue, const ibv_recv_wr& request);

  void on_staged(core::QueuePair& qp, core::SendWqe& wqe);
  // Commits the staged requests, but lets them go only a little later.
  void commit(core::QueuePair& qp);

  // The program looks for completions, or is about to sleep for them.
  void on_poll();
  void on_completions_taken();
  void poison(ibv_wc& wc) const;
  // Whether this arming of a CQ is to bring an event at once, with nothing behind it.
  bool wakes_for_nothing();

  // Refuses with ENOMEM what hardware could not pin. Returns what `grant` pins in place of
  // `before`.
  uint64_t pin(const core::Grant& grant, uint64_t before);
  void on_deregistration(const core::KeyEntry& region);

  // The QP is going, or has given up its requests.
  void forget(const core::QueuePair& qp);

 private:
  // A request that has been posted since the last poll, so the program cannot know it to be over.
  struct Fresh {
    const core::QueuePair* qp;
    core::SendWqe wqe;
    std::vector<ibv_sge> sges;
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
  void on_success(core::QueuePair& qp, const core::SendWqe& wqe) override;
  void report(core::Check check, explain::Explanation explanation, trace::CallSite site,
              Qpn qp = {});

  std::optional<uint32_t> checksum_of(const core::QueuePair& qp, const core::SendWqe& wqe,
                                      std::span<const ibv_sge> sges) const;
  void verify_unchanged(const core::QueuePair& qp, const core::SendWqe& wqe,
                        std::span<const ibv_sge> sges);
  void release_held();

  void check_read_order(core::QueuePair& qp, core::SendWqe& wqe);
  void let_writes_win(core::QueuePair& qp, const core::SendWqe& wqe);

  core::Nic& nic_;
  std::vector<Fresh> fresh_;
  std::vector<core::QueuePair*> held_;
  base::Timer hold_;
  std::list<Read> reads_;
  uint64_t armings_ = 0;
  uint64_t pinned_bytes_ = 0;
};

}  // namespace urnic::strict
