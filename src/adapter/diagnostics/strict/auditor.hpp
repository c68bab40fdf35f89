// --strict: takes the legal choices that break a program's assumptions, and reports the ones that
// it can see. The checks that need no memory of their own are in nic/, by the rule that they
// change.
#pragma once

#include <list>

#include "adapter/core/observers.hpp"
#include "adapter/diagnostics/explain/explanation.hpp"

namespace urnic::strict {

class Auditor final : nic::Inspector {
 public:
  explicit Auditor(nic::Nic& nic);
  Auditor(const Auditor&) = delete;
  ~Auditor() { nic_.inspector = nullptr; }

  // A call to post has been refused. Reports it if a lenient adapter would have taken it.
  void on_refused_send(nic::QueuePair& qp, const ibv_send_wr& request);
  // A receive is about to be posted. Returns from where.
  observe::CallSite on_receive(const nic::ReceiveQueue& queue, const ibv_recv_wr& request);

  void on_staged(nic::QueuePair& qp, nic::SendEntry& entry);
  // Commits the staged requests, but lets them go only a little later.
  void commit(nic::QueuePair& qp);

  // The program looks for completions, or is about to sleep for them.
  void on_poll();
  void on_completions_taken();
  void poison(ibv_wc& wc) const;
  // Whether this arming of a CQ is to bring an event at once, with nothing behind it.
  bool wakes_for_nothing();

  // Refuses with ENOMEM what hardware could not pin. Returns what `grant` pins in place of
  // `before`.
  uint64_t pin(const nic::Grant& grant, uint64_t before);
  void on_deregistration(const nic::KeyEntry& region);

  // The QP is going, or has given up its requests.
  void forget(const nic::QueuePair& qp);

 private:
  // A request that has been posted since the last poll, so the program cannot know it to be over.
  struct Fresh {
    const nic::QueuePair* qp;
    nic::SendEntry entry;
    std::vector<ibv_sge> sges;
  };

  struct Overtaker {
    Request request;
    std::vector<std::byte> payload;
  };

  // A READ of which the program has seen no completion.
  struct Read {
    const nic::QueuePair* qp;
    const nic::SendEntry* slot;  // Null once it has succeeded.
    nic::SendEntry entry;
    std::vector<Overtaker> overtakers;
  };

  bool checks(nic::Check check) const { return nic_.profile.checks(check); }
  void on_success(nic::QueuePair& qp, const nic::SendEntry& entry) override;
  void report(nic::Check check, explain::Story story, observe::CallSite site, Qpn qp = {});

  std::optional<uint32_t> checksum_of(const nic::QueuePair& qp, const nic::SendEntry& entry,
                                      std::span<const ibv_sge> sges) const;
  void verify_unchanged(const nic::QueuePair& qp, const nic::SendEntry& entry,
                        std::span<const ibv_sge> sges);
  void release_held();

  void check_read_order(nic::QueuePair& qp, nic::SendEntry& entry);
  void let_writes_win(nic::QueuePair& qp, const nic::SendEntry& entry);

  nic::Nic& nic_;
  std::vector<Fresh> fresh_;
  std::vector<nic::QueuePair*> held_;
  base::Timer hold_;
  std::list<Read> reads_;
  uint64_t armings_ = 0;
  uint64_t pinned_bytes_ = 0;
};

}  // namespace urnic::strict
