#include "adapter/diagnostics/explain/explainer.hpp"

#include "adapter/core/names.hpp"
#include "adapter/core/operations.hpp"
#include "adapter/core/retries.hpp"
#include "adapter/diagnostics/explain/requests.hpp"
#include "adapter/diagnostics/explain/timeouts.hpp"
#include "adapter/diagnostics/log.hpp"

namespace urnic::explain {
namespace {

using core::Failure;

constexpr Duration report_delay = 2s;
constexpr std::string_view lost_peer_cause = "lost peer";

// The engines must carry on even if there is no memory for an explanation.
template <typename Work>
void if_memory_allows(Work work) noexcept {
  try {
    work();
  } catch (const std::bad_alloc&) {
    return;
  }
}

bool is_from_a_nak(Failure failure) {
  return core::is_a_refusal(failure) || failure == Failure::peer_invalid_request ||
         failure == Failure::peer_access_error || failure == Failure::peer_operation_error;
}

Ends ends_of(const core::QueuePair& requester, const Peer& peer) {
  if (peer.shared_state == nullptr)
    return {&requester.status(), nullptr, "", field_names(requester)};
  return {&requester.status(), &peer.status(), base::format(" (pid {})", peer.shared_state->pid),
          field_names(requester)};
}

// iWARP does not tell a QP's number to its peer.
std::string name_of_peer(const core::QueuePair& qp) {
  if (qp.peer() == Qpn{}) return qp.path().destination.text();
  return base::format("QP {:#x}", raw(qp.peer()));
}

std::string extent_of(const Request& request) {
  if (request.operation == Operation::send) return counted(request.length, "byte");
  return base::format("{} at {:#x} with rkey {:#x}", counted(request.length, "byte"),
                      request.address, raw(request.rkey));
}

void add_fix(Failure failure, Explanation& explanation, bool is_set_by_cm = false) {
  std::string_view fix = explanation.better_fix;
  if (fix.empty() && is_set_by_cm) fix = row_of(failure).cm_fix;
  if (fix.empty()) fix = row_of(failure).fix;
  if (!fix.empty()) explanation.add("fix: {}", fix);
}

void add_qp_state(core::QueuePair& qp, bool fails_sends_only, uint32_t flushed,
                  Explanation& explanation) {
  const std::string_view state = fails_sends_only ? "SQE" : "error";
  if (!fails_sends_only && !qp.shares_receives()) flushed += qp.receives()->size();
  if (flushed == 0) return explanation.add("the QP is now in the {} state", state);
  explanation.add("the QP is now in the {} state; {} {} flushed", state,
                  counted(flushed, "later request"), flushed == 1 ? "was" : "were");
}

}  // namespace

Explainer::Explainer(core::Nic& nic, const core::Host& host, fabric::SharedState& shared_state,
                     fabric::LocalPeers& local_peers)
    : nic_(nic),
      host_(host),
      shared_state_(shared_state),
      local_peers_(local_peers),
      suspicion_timer_(nic.scheduler, [this] { report_suspicions(Severity::low); }),
      blocked_qp_timer_(nic.scheduler, [this] { report_blocked_send(); }),
      silence_timer_(nic.scheduler, [this] { report_lost_peer(); }) {
  nic.error_observer = this;
}

Explainer::~Explainer() { nic_.error_observer = &core::Nic::null_error_observer(); }

Peer Explainer::peer_of(const core::QueuePair& qp) {
  if (qp.service() == Service::ud || qp.path().reach != Path::Reach::this_host) return {qp.peer()};
  return {qp.peer(), local_peers_.latest_state(slot_of(qp.peer()))};
}

Failure Explainer::on_failure(core::QueuePair& qp, const core::SendWqe& wqe, Failure failure,
                              std::string_view detail) {
  if_memory_allows([&] {
    Explanation explanation(
        base::format("{} failed: {}", name_of(qp, wqe), core::words_for(wqe.status_for(failure))));
    failure = explain(qp, wqe, failure, explanation);
    if (!detail.empty()) explanation.add("{}", detail);
    explanation.narrow_cause(failure);
    if (failure == Failure::retries_exceeded && !explanation.was_reported()) {
      name_connected_qp(qp, local_peers_, explanation);
    }
    explanation.add_site("posted", posts_.find(posts_.id(qp, wqe)).site);
    if (failure == Failure::local_memory_gone && nic_.profile.checks(core::Check::lifetimes)) {
      explanation.attribute_to(core::Check::lifetimes);
    }
    add_fix(failure, explanation, qp.is_set_by_cm);
    add_qp_state(qp, !is_reliable(qp.service()), qp.sends().size() - 1, explanation);
    explanation.report(nic_, qp.number());
  });
  return failure;
}

Failure Explainer::explain(core::QueuePair& qp, const core::SendWqe& wqe, Failure failure,
                           Explanation& explanation) {
  const Peer peer = peer_of(qp);
  if (failure == Failure::retries_exceeded) {
    explain_timeout(qp, peer, host_, explanation);
  } else if (failure == Failure::rnr_retries_exceeded) {
    explain_empty_queue(qp, explanation);
    explanation.add("it was asked {} in {} ({} {})",
                    counted(qp.attributes().rnr_retry + 1U, "time"), in_words(latest_rnr_wait_),
                    field_names(qp).rnr_retries, qp.attributes().rnr_retry);
  } else if (failure == Failure::bad_response || failure == Failure::injected ||
             failure == Failure::read_depth_zero) {
    explanation.add("{}", row_of(failure).cause);
    if (failure == Failure::bad_response) compare_mtus(ends_of(qp, peer), explanation);
  } else if (!is_from_a_nak(failure)) {
    explain_local_error(qp, wqe, failure, explanation);
  } else if (const auto exact = quote_error_report(qp, wqe.request(), failure, explanation)) {
    return *exact;
  } else if (qp.peer() == Qpn{}) {
    explanation.add("{}; the request had {}", row_of(failure).cause, extent_of(wqe.request()));
  } else {
    explanation.add("{}: QP {:#x} at {}, which may say why", row_of(failure).cause, raw(qp.peer()),
                    qp.path().destination.text());
    explanation.add("it had {}; {} is {}, and {} {}", extent_of(wqe.request()), field_names(qp).mtu,
                    qp.mtu(), field_names(qp).read_depth, qp.attributes().max_rd_atomic);
    explain_keyless_fence(wqe.request(), explanation);
  }
  return failure;
}

// Returns the failure that a local responder found, if its error report is about this request.
std::optional<Failure> Explainer::quote_error_report(core::QueuePair& qp, const Request& request,
                                                     Failure failure, Explanation& explanation) {
  const Peer peer = peer_of(qp);
  const core::ErrorReport error_report =
      peer.shared_state != nullptr ? peer.error_report() : core::ErrorReport{};
  if (error_report.requester != qp.number() || !core::is_a_refusal(error_report.failure) ||
      row_of(error_report.failure).requester_status != row_of(failure).requester_status) {
    return std::nullopt;
  }
  explain_refusal(error_report, request, true, ends_of(qp, peer), explanation);
  if (error_report.failure == Failure::rkey_unknown && nic_.keys.find(request.rkey) != nullptr) {
    explanation.add("{:#x} is this process's own rkey; a request needs the peer's",
                    raw(request.rkey));
  }
  return error_report.failure;
}

void Explainer::on_connection_error(core::QueuePair& qp, const core::ConnectionError& error) {
  if_memory_allows([&] {
    Failure failure = error.failure;
    Explanation explanation(base::format("QP {:#x} has lost its connection with {}",
                                         raw(qp.number()), name_of_peer(qp)));
    explanation.narrow_cause("breakdown");
    if (const std::optional<Request>& refused_request = error.refused_request) {
      explanation.add("the peer refused a part of an earlier {}: {}",
                      core::row_of(refused_request->operation).name, extent_of(*refused_request));
      if (!awaits_response(refused_request->operation)) {
        explanation.add(
            "on iWARP such a request succeeds once TCP has it, before the peer checks it");
      }
      failure = quote_error_report(qp, *refused_request, failure, explanation).value_or(failure);
    } else {
      explanation.add("{}", row_of(failure).cause);
    }
    explanation.add("{}", error.detail);
    explanation.narrow_cause(failure);
    add_fix(failure, explanation, qp.is_set_by_cm);
    add_qp_state(qp, false, qp.sends().size(), explanation);
    if (failure != Failure::stream_ended) return void(explanation.report(nic_, qp.number()));
    // This is also how every healthy connection ends.
    if (qp.sends().size() != 0) return suspect(explanation, Severity::low);
    log::defer(explanation.cause(), explanation.text());
  });
}

void Explainer::on_send_blocked(core::QueuePair& qp) {
  blocked_qp_ = qp.number();
  if (!blocked_qp_timer_.running()) blocked_qp_timer_.start(report_delay);
}

void Explainer::report_blocked_send() {
  const core::QueuePair* qp = nic_.find(blocked_qp_);
  if (qp == nullptr || !qp->transport().blocks_sends() || !qp->sends().has_unsent()) return;
  if_memory_allows([&] {
    Explanation explanation(base::format("QP {:#x} cannot send yet: nothing has come from {}",
                                         raw(qp->number()), name_of_peer(*qp)));
    explanation.add("{}", row_of(Failure::passive_side_sent_first).cause);
    add_fix(Failure::passive_side_sent_first, explanation);
    log::report("spoke first", explanation.text(), qp->number());
  });
}

// A program that is shutting down may send to a peer that has gone, but it does not wait for long.
void Explainer::on_silence(core::QueuePair& qp) {
  if (silence_timer_.running() || !core::waits_long(qp) || log::was_reported(lost_peer_cause))
    return;
  silent_qp_ = qp.number();
  silence_timer_.start(core::silence_interval);
}

void Explainer::report_lost_peer() {
  core::QueuePair* qp = nic_.find(silent_qp_);
  if (qp == nullptr || qp->sends().oldest() == nullptr) return;
  if_memory_allows([&] {
    const Peer peer = peer_of(*qp);
    if (!peer.has_gone()) return;
    Explanation explanation(
        base::format("{} will get no answer", name_of(*qp, *qp->sends().oldest())));
    explain_missing_peer(*qp, peer, explanation);
    const std::optional<Duration> timeout = core::rto_of(*qp);
    explanation.add(
        "with {} {}, an adapter waits {}", field_names(*qp).timeout, qp->attributes().timeout,
        timeout ? in_words(*timeout * core::tries_of(*qp)) + " before it fails the request"
                : "for ever");
    log::report(lost_peer_cause, explanation.text(), qp->number());
  });
}

void Explainer::explain_empty_queue(const core::QueuePair& qp, Explanation& explanation) {
  const Peer peer = peer_of(qp);
  if (!peer.exists()) {
    return explanation.add("QP {:#x} at {} has no receive posted", raw(qp.peer()),
                           qp.path().destination.text());
  }
  explanation.add("the {} of QP {:#x} (pid {}) is empty",
                  peer.status().receive_depth == 0 ? "SRQ" : "receive queue", raw(peer.number),
                  peer.shared_state->pid);
}

void Explainer::on_rnr(core::QueuePair& qp, Duration waited) {
  constexpr std::string_view cause = "waiting for a receive/";
  latest_rnr_wait_ = waited;
  if (waited < report_delay || log::was_reported(cause)) return;
  if_memory_allows([&] {
    Explanation explanation(base::format("{} has waited {} for a receive",
                                         name_of(qp, *qp.sends().oldest()), in_words(waited)));
    explain_empty_queue(qp, explanation);
    if (qp.attributes().rnr_retry == core::rnr_retry_for_ever)
      explanation.add("with {} 7 it waits for ever", field_names(qp).rnr_retries);
    add_fix(Failure::no_receive, explanation);
    log::report(cause, explanation.text(), qp.number());
  });
}

void Explainer::on_refusal(core::QueuePair& qp, const core::Refusal& refusal) {
  const Failure failure = refusal.failure;
  const bool is_fatal = core::refusal_ends_qp(qp.service(), failure);
  if_memory_allows([&] {
    const bool is_dropped = !is_fatal && !core::refusal_spends_receive(qp, failure);
    Explanation explanation(base::format(
        "QP {:#x} {} an incoming {}{}", raw(qp.number()), is_dropped ? "dropped" : "refused",
        qp.service() == Service::ud ? "datagram" : core::row_of(refusal.request.operation).name,
        qp.service() == Service::ud ? "" : " from " + name_of_peer(qp)));
    explanation.narrow_cause(is_fatal ? "refused" : "dropped");
    explanation.narrow_cause(failure);
    // An unreliable QP stays up, and may refuse every later message for the same cause.
    if (!is_fatal && is_known(explanation.cause())) return;
    if (!is_fatal) explanation.freeze_cause();

    const core::ErrorReport& error_report = shared_state_.error_reports[index_of(qp.number())] =
        make_error_report(qp, refusal);
    const Peer peer = peer_of(qp);
    explain_refusal(error_report, refusal.request, refusal.length_is_final,
                    {peer.exists() ? &peer.status() : nullptr, &qp.status(), "", field_names(qp)},
                    explanation);
    if (const core::RecvWqe* receive = refusal.receive) {
      explanation.add_site("the receive was posted",
                           posts_.find(posts_.id(receive->queue, receive->position)).site);
    }
    if (failure == Failure::receive_memory_gone && nic_.profile.checks(core::Check::lifetimes)) {
      explanation.attribute_to(core::Check::lifetimes);
    }
    add_fix(failure, explanation, qp.is_set_by_cm);
    if (is_fatal) add_qp_state(qp, false, qp.sends().size(), explanation);

    // Datagram protocols let a receive queue overflow on purpose, once they are under way.
    if (failure == Failure::no_receive && nic_.receives() != 0)
      return suspect(explanation, Severity::low);
    explanation.report(nic_, qp.number());
  });
}

void Explainer::on_wrong_qkey(core::QueuePair& qp, Qpn source, uint32_t qkey) {
  constexpr std::string_view cause = "wrong Q_Key";
  if (log::was_reported(cause)) return;
  if_memory_allows([&] {
    Explanation explanation(
        base::format("QP {:#x} dropped a datagram from QP {:#x}", raw(qp.number()), raw(source)));
    explanation.add("it carries the Q_Key {:#x}, but the QP has {:#x}", qkey, qp.attributes().qkey);
    add_fix(Failure::wrong_qkey, explanation, qp.is_set_by_cm);
    log::report(cause, explanation.text(), qp.number());
  });
}

void Explainer::on_overrun(core::QueuePair& qp, uint32_t capacity) {
  constexpr std::string_view cause = "overrun";
  if (log::was_reported(cause)) return;
  if_memory_allows([&] {
    Explanation explanation(
        base::format("a CQ of QP {:#x} has overrun (IBV_EVENT_CQ_ERR)", raw(qp.number())));
    explanation.add("its {} were all unpolled when one more came", counted(capacity, "completion"));
    add_fix(Failure::cq_overrun, explanation);
    explanation.add("each QP that completes on it now enters the error state (IBV_EVENT_QP_FATAL)");
    log::report(cause, explanation.text(), qp.number());
  });
}

// Programs that are shutting down send to peers that have gone.
void Explainer::on_undeliverable(Qpn destination, const Path& path) {
  if_memory_allows([&] {
    if (is_known("stray/")) return;
    Explanation explanation(
        base::format("an unreliable message for QP {:#x} was dropped", raw(destination)));
    explanation.narrow_cause("stray");
    if (path.reach == Path::Reach::nowhere) {
      explanation.add("{}", why_unreachable(host_, path.destination));
    } else {
      explanation.add("{}", row_of(Failure::no_such_qp).cause);
      add_fix(Failure::no_such_qp, explanation);
    }
    if (path.reach == Path::Reach::this_host &&
        Peer{destination, local_peers_.latest_state(slot_of(destination))}.has_gone()) {
      return log::defer(explanation.cause(), explanation.text());
    }
    suspect(explanation, nic_.receives() == 0 ? Severity::high : Severity::low);
  });
}

bool Explainer::is_known(std::string_view cause) const {
  const auto suspicion = suspicions_.find(cause);
  return log::was_reported(cause) ||
         (suspicion != suspicions_.end() && suspicion->second.receives == nic_.receives());
}

void Explainer::suspect(const Explanation& explanation, Severity severity) {
  if (explanation.was_reported()) return;
  suspicions_.insert_or_assign(explanation.cause(),
                               Suspicion{explanation, severity, nic_.receives()});
  log::defer(explanation.cause(), explanation.text());
  if (!suspicion_timer_.running()) suspicion_timer_.start(report_delay);
}

void Explainer::report_suspicions(Severity least) {
  for (const auto& [cause, suspicion] : std::exchange(suspicions_, {})) {
    if (suspicion.receives == nic_.receives() && suspicion.severity >= least)
      suspicion.explanation.report(nic_);
  }
}

void Explainer::conclude() noexcept {
  if_memory_allows([this] { report_suspicions(Severity::high); });
}

}  // namespace urnic::explain
