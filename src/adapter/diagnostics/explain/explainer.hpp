// Says why things fail in this process. It costs nothing until one does.
#pragma once

#include <map>

#include "adapter/core/host.hpp"
#include "adapter/core/observers.hpp"
#include "adapter/diagnostics/explain/explanation.hpp"
#include "adapter/diagnostics/explain/peer.hpp"

namespace urnic::explain {

class Explainer final : public nic::Witness {
 public:
  Explainer(nic::Nic& nic, const port::Host& host, control::Noticeboard& board,
            Neighbours& neighbours);
  Explainer(const Explainer&) = delete;
  ~Explainer() override;

  nic::Failure on_failure(nic::QueuePair& qp, const nic::SendEntry& entry, nic::Failure failure,
                          std::string_view detail) override;
  void on_breakdown(nic::QueuePair& qp, const nic::Breakdown& breakdown) override;
  void on_held_back(nic::QueuePair& qp) override;
  void on_refusal(nic::QueuePair& qp, const nic::Refusal& refusal) override;
  void on_rnr(nic::QueuePair& qp, Duration waited) override;
  void on_wrong_qkey(nic::QueuePair& qp, Qpn source, uint32_t qkey) override;
  void on_overrun(nic::QueuePair& qp, uint32_t capacity) override;
  void on_stray(Qpn destination, const Path& path) override;

  // Whether a program that ends well is still told of a suspicion.
  enum class Weight : bool { light, heavy };

  // For what healthy programs shrug off, such as a refused connection that is tried again. It is
  // told if the program fails, or if no message or connection comes in the next seconds.
  void suspect(const Story& story, Weight weight);
  void clear_suspicions() { suspicions_.clear(); }
  // The program is closing the device, or exiting.
  void conclude() noexcept;

 private:
  struct Suspicion {
    Story story;
    Weight weight;
    uint64_t receives;  // How many messages had come before it.
  };

  Peer peer_of(const nic::QueuePair& qp);
  nic::Failure explain(nic::QueuePair& qp, const nic::SendEntry& entry, nic::Failure failure,
                       Story& story);
  std::optional<nic::Failure> quote_testimony(nic::QueuePair& qp, const Request& request,
                                              nic::Failure failure, Story& story);
  void tell_of_held_request();
  void explain_empty_queue(const nic::QueuePair& qp, Story& story);
  bool is_known(std::string_view cause) const;
  void voice_suspicions(Weight least);

  nic::Nic& nic_;
  const port::Host& host_;
  control::Noticeboard& board_;
  Neighbours& neighbours_;
  Duration latest_rnr_wait_{};
  std::map<std::string, Suspicion, std::less<>> suspicions_;  // By cause.
  base::Timer patience_;
  Qpn held_qp_{};
  base::Timer patience_for_held_qp_;
};

}  // namespace urnic::explain
