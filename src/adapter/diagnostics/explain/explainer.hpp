// Says why things fail in this process. It costs nothing until one does.
#pragma once

#include <map>

#include "adapter/core/host.hpp"
#include "adapter/core/observers.hpp"
#include "adapter/diagnostics/explain/explanation.hpp"
#include "adapter/diagnostics/explain/peer.hpp"
#include "adapter/diagnostics/explain/post_table.hpp"

namespace urnic::explain {

class Explainer final : public core::ErrorObserver {
 public:
  Explainer(core::Nic& nic, const core::Host& host, fabric::SharedState& shared_state,
            fabric::LocalPeers& local_peers);
  Explainer(const Explainer&) = delete;
  ~Explainer() override;

  core::Failure on_failure(core::QueuePair& qp, const core::SendWqe& wqe, core::Failure failure,
                           std::string_view detail) override;
  void on_connection_error(core::QueuePair& qp, const core::ConnectionError& error) override;
  void on_send_blocked(core::QueuePair& qp) override;
  void on_silence(core::QueuePair& qp) override;
  void on_refusal(core::QueuePair& qp, const core::Refusal& refusal) override;
  void on_rnr(core::QueuePair& qp, Duration waited) override;
  void on_wrong_qkey(core::QueuePair& qp, Qpn source, uint32_t qkey) override;
  void on_overrun(core::QueuePair& qp, uint32_t capacity) override;
  void on_undeliverable(Qpn destination, const Path& path) override;

  PostTable& posts() { return posts_; }

  // A `high` suspicion is reported even if the program exits with status 0.
  enum class Severity : bool { low, high };

  // For errors that healthy programs ignore, such as a refused connection that is tried again. It
  // is
  // reported if the program fails, or if no message or connection arrives in the next seconds.
  void suspect(const Explanation& explanation, Severity severity);
  void clear_suspicions() { suspicions_.clear(); }
  // The program is closing the device, or exiting.
  void conclude() noexcept;

 private:
  struct Suspicion {
    Explanation explanation;
    Severity severity;
    uint64_t receives;  // How many messages had come before it.
  };

  Peer peer_of(const core::QueuePair& qp);
  core::Failure explain(core::QueuePair& qp, const core::SendWqe& wqe, core::Failure failure,
                        Explanation& explanation);
  std::optional<core::Failure> quote_error_report(core::QueuePair& qp, const Request& request,
                                                  core::Failure failure, Explanation& explanation);
  void report_blocked_send();
  void report_lost_peer();
  void explain_empty_queue(const core::QueuePair& qp, Explanation& explanation);
  bool is_known(std::string_view cause) const;
  void report_suspicions(Severity least);

  core::Nic& nic_;
  const core::Host& host_;
  fabric::SharedState& shared_state_;
  fabric::LocalPeers& local_peers_;
  PostTable posts_;
  Duration latest_rnr_wait_{};
  std::map<std::string, Suspicion, std::less<>> suspicions_;  // By cause.
  base::Timer suspicion_timer_;
  Qpn blocked_qp_{};
  base::Timer blocked_qp_timer_;
  Qpn silent_qp_{};
  base::Timer silence_timer_;
};

}  // namespace urnic::explain
