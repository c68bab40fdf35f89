#include "adapter/diagnostics/explain/explainer.hpp"

#include "adapter/core/names.hpp"
#include "adapter/core/operations.hpp"
#include "adapter/core/retry_budget.hpp"
#include "adapter/diagnostics/explain/requests.hpp"
#include "adapter/diagnostics/explain/timeouts.hpp"
#include "adapter/diagnostics/log.hpp"

namespace urnic::explain {
namespace {

using nic::Failure;

constexpr Duration patience = 2s;

// The engines must carry on, even with no memory left for words.
template <typename Work>
void if_memory_allows(Work work) noexcept {
  try {
    work();
  } catch (const std::bad_alloc&) {
    return;
  }
}

bool is_from_a_nak(Failure failure) {
  return nic::is_a_refusal(failure) || failure == Failure::peer_invalid_request ||
         failure == Failure::peer_access_error || failure == Failure::peer_operation_error;
}

Ends ends_of(const nic::QueuePair& requester, const Peer& peer) {
  if (peer.board == nullptr) return {&requester.status(), nullptr, ""};
  return {&requester.status(), &peer.status(), base::format(" (pid {})", peer.board->pid)};
}

// iWARP does not tell a QP's number to its peer.
std::string name_of_peer(const nic::QueuePair& qp) {
  if (qp.peer() == Qpn{}) return qp.path().destination.text();
  return base::format("QP {:#x}", raw(qp.peer()));
}

std::string extent_of(const Request& request) {
  if (request.operation == Operation::send) return counted(request.length, "byte");
  return base::format("{} at {:#x} with rkey {:#x}", counted(request.length, "byte"),
                      request.address, raw(request.rkey));
}

void add_fix(Failure failure, Story& story) {
  if (const std::string_view fix = row_of(failure).fix; !fix.empty()) story.add("fix: {}", fix);
}

void add_aftermath(nic::QueuePair& qp, bool fails_sends_only, uint32_t flushed, Story& story) {
  const std::string_view state = fails_sends_only ? "SQE" : "error";
  if (!fails_sends_only && !qp.shares_receives()) flushed += qp.receives()->size();
  if (flushed == 0) return story.add("the QP is now in the {} state", state);
  story.add("the QP is now in the {} state; {} {} flushed", state,
            counted(flushed, "later request"), flushed == 1 ? "was" : "were");
}

}  // namespace

Explainer::Explainer(nic::Nic& nic, const port::Host& host, control::Noticeboard& board,
                     Neighbours& neighbours)
    : nic_(nic),
      host_(host),
      board_(board),
      neighbours_(neighbours),
      patience_(nic.agenda, [this] { voice_suspicions(Weight::light); }),
      patience_for_held_qp_(nic.agenda, [this] { tell_of_held_request(); }) {
  nic.witness = this;
}

Explainer::~Explainer() { nic_.witness = &nic::Nic::no_witness(); }

Peer Explainer::peer_of(const nic::QueuePair& qp) {
  if (qp.service() == Service::ud || qp.path().reach != Path::Reach::this_host) return {qp.peer()};
  return {qp.peer(), neighbours_.latest_board(slot_of(qp.peer()))};
}

Failure Explainer::on_failure(nic::QueuePair& qp, const nic::SendEntry& entry, Failure failure,
                              std::string_view detail) {
  if_memory_allows([&] {
    Story story(base::format("{} failed: {}", name_of(qp, entry),
                             nic::words_for(entry.status_for(failure))));
    failure = explain(qp, entry, failure, story);
    if (!detail.empty()) story.add("{}", detail);
    story.narrow_cause(failure);
    if (failure == Failure::retries_exceeded && !story.was_told()) {
      name_suitor(qp, neighbours_, story);
    }
    if (entry.site != observe::CallSite{}) story.add("posted at {}", describe(entry.site));
    if (failure == Failure::local_memory_gone && nic_.profile.checks(nic::Check::lifetimes)) {
      story.blame(nic::Check::lifetimes);
    }
    add_fix(failure, story);
    add_aftermath(qp, !is_reliable(qp.service()), qp.sends().size() - 1, story);
    story.tell(nic_, qp.number());
  });
  return failure;
}

Failure Explainer::explain(nic::QueuePair& qp, const nic::SendEntry& entry, Failure failure,
                           Story& story) {
  const Peer peer = peer_of(qp);
  if (failure == Failure::retries_exceeded) {
    explain_silence(qp, peer, host_, story);
  } else if (failure == Failure::rnr_retries_exceeded) {
    explain_empty_queue(qp, story);
    story.add("it was asked {} in {} (rnr_retry {})",
              counted(qp.attributes().rnr_retry + 1U, "time"), in_words(latest_rnr_wait_),
              qp.attributes().rnr_retry);
  } else if (failure == Failure::bad_response || failure == Failure::injected) {
    story.add("{}", row_of(failure).cause);
    if (failure == Failure::bad_response) compare_mtus(ends_of(qp, peer), story);
  } else if (!is_from_a_nak(failure)) {
    explain_own_fault(qp, entry, failure, story);
  } else if (const auto exact = quote_testimony(qp, entry.request(), failure, story)) {
    return *exact;
  } else if (qp.peer() == Qpn{}) {
    story.add("{}; the request had {}", row_of(failure).cause, extent_of(entry.request()));
  } else {
    story.add("{}: QP {:#x} at {}, which may say why", row_of(failure).cause, raw(qp.peer()),
              qp.path().destination.text());
    story.add("it had {}; path_mtu is {}, and max_rd_atomic {}", extent_of(entry.request()),
              qp.mtu(), qp.attributes().max_rd_atomic);
  }
  return failure;
}

// Returns the failure that a local responder found, if it has left word of this one.
std::optional<Failure> Explainer::quote_testimony(nic::QueuePair& qp, const Request& request,
                                                  Failure failure, Story& story) {
  const Peer peer = peer_of(qp);
  const nic::Testimony testimony = peer.board != nullptr ? peer.testimony() : nic::Testimony{};
  if (testimony.requester != qp.number() || !nic::is_a_refusal(testimony.failure) ||
      row_of(testimony.failure).requester_status != row_of(failure).requester_status) {
    return std::nullopt;
  }
  explain_refusal(testimony, request, true, ends_of(qp, peer), story);
  if (testimony.failure == Failure::rkey_unknown && nic_.keys.find(request.rkey) != nullptr) {
    story.add("{:#x} is this process's own rkey; a request needs the peer's", raw(request.rkey));
  }
  return testimony.failure;
}

void Explainer::on_breakdown(nic::QueuePair& qp, const nic::Breakdown& breakdown) {
  if_memory_allows([&] {
    Failure failure = breakdown.failure;
    Story story(base::format("QP {:#x} has lost its connection with {}", raw(qp.number()),
                             name_of_peer(qp)));
    story.narrow_cause("breakdown");
    if (const std::optional<Request>& culprit = breakdown.culprit) {
      story.add("the peer refused a part of an earlier {}: {}",
                nic::row_of(culprit->operation).name, extent_of(*culprit));
      if (!awaits_response(culprit->operation)) {
        story.add("on iWARP such a request succeeds once TCP has it, before the peer checks it");
      }
      failure = quote_testimony(qp, *culprit, failure, story).value_or(failure);
    } else {
      story.add("{}", row_of(failure).cause);
    }
    story.add("{}", breakdown.detail);
    story.narrow_cause(failure);
    add_fix(failure, story);
    add_aftermath(qp, false, qp.sends().size(), story);
    if (failure != Failure::stream_ended) return story.tell(nic_, qp.number());
    // This is also how every healthy connection ends.
    if (qp.sends().size() != 0) return suspect(story, Weight::light);
    observe::keep_for_the_end(story.cause(), story.text());
  });
}

void Explainer::on_held_back(nic::QueuePair& qp) {
  held_qp_ = qp.number();
  if (!patience_for_held_qp_.running()) patience_for_held_qp_.start(patience);
}

void Explainer::tell_of_held_request() {
  const nic::QueuePair* qp = nic_.find(held_qp_);
  if (qp == nullptr || !qp->listens_first() || !qp->sends().has_unsent()) return;
  if_memory_allows([&] {
    Story story(base::format("QP {:#x} cannot send yet: nothing has come from {}",
                             raw(qp->number()), name_of_peer(*qp)));
    story.add("{}", row_of(Failure::spoke_first).cause);
    add_fix(Failure::spoke_first, story);
    observe::tell("spoke first", story.text(), qp->number());
  });
}

void Explainer::explain_empty_queue(const nic::QueuePair& qp, Story& story) {
  const Peer peer = peer_of(qp);
  if (!peer.exists()) {
    return story.add("QP {:#x} at {} has no receive posted", raw(qp.peer()),
                     qp.path().destination.text());
  }
  story.add("the {} of QP {:#x} (pid {}) is empty",
            peer.status().receive_depth == 0 ? "SRQ" : "receive queue", raw(peer.number),
            peer.board->pid);
}

void Explainer::on_rnr(nic::QueuePair& qp, Duration waited) {
  constexpr std::string_view cause = "waiting for a receive/";
  latest_rnr_wait_ = waited;
  if (waited < patience || observe::was_told(cause)) return;
  if_memory_allows([&] {
    Story story(base::format("{} has waited {} for a receive", name_of(qp, *qp.sends().oldest()),
                             in_words(waited)));
    explain_empty_queue(qp, story);
    if (qp.attributes().rnr_retry == 7) story.add("with rnr_retry 7 it waits for ever");
    add_fix(Failure::no_receive, story);
    observe::tell(cause, story.text(), qp.number());
  });
}

void Explainer::on_refusal(nic::QueuePair& qp, const nic::Refusal& refusal) {
  const Failure failure = refusal.failure;
  const bool is_fatal =
      is_reliable(qp.service()) || row_of(failure).nak == nic::Nak::remote_operation;
  if_memory_allows([&] {
    const bool is_dropped = !is_fatal && failure != Failure::receive_too_small;
    Story story(base::format(
        "QP {:#x} {} an incoming {}{}", raw(qp.number()), is_dropped ? "dropped" : "refused",
        qp.service() == Service::ud ? "datagram" : nic::row_of(refusal.request.operation).name,
        qp.service() == Service::ud ? "" : " from " + name_of_peer(qp)));
    story.narrow_cause(is_fatal ? "refused" : "dropped");
    story.narrow_cause(failure);
    // An unreliable QP lives to refuse the next message too.
    if (!is_fatal && is_known(story.cause())) return;
    if (!is_fatal) story.settle_cause();

    const nic::Testimony& testimony = board_.testimonies[index_of(qp.number())] =
        testify(qp, refusal);
    const Peer peer = peer_of(qp);
    explain_refusal(testimony, refusal.request, refusal.length_is_final,
                    {peer.exists() ? &peer.status() : nullptr, &qp.status(), ""}, story);
    if (refusal.receive != nullptr && refusal.receive->site != observe::CallSite{}) {
      story.add("the receive was posted at {}", describe(refusal.receive->site));
    }
    if (failure == Failure::receive_memory_gone && nic_.profile.checks(nic::Check::lifetimes)) {
      story.blame(nic::Check::lifetimes);
    }
    add_fix(failure, story);
    if (is_fatal) add_aftermath(qp, false, qp.sends().size(), story);

    // Datagram protocols let a receive queue overflow on purpose, once they are under way.
    if (failure == Failure::no_receive && nic_.receives != 0) return suspect(story, Weight::light);
    story.tell(nic_, qp.number());
  });
}

void Explainer::on_wrong_qkey(nic::QueuePair& qp, Qpn source, uint32_t qkey) {
  constexpr std::string_view cause = "wrong Q_Key";
  if (observe::was_told(cause)) return;
  if_memory_allows([&] {
    Story story(
        base::format("QP {:#x} dropped a datagram from QP {:#x}", raw(qp.number()), raw(source)));
    story.add("it carries the Q_Key {:#x}, but the QP has {:#x}", qkey, qp.attributes().qkey);
    add_fix(Failure::wrong_qkey, story);
    observe::tell(cause, story.text(), qp.number());
  });
}

void Explainer::on_overrun(nic::QueuePair& qp, uint32_t capacity) {
  constexpr std::string_view cause = "overrun";
  if (observe::was_told(cause)) return;
  if_memory_allows([&] {
    Story story(base::format("a CQ of QP {:#x} has overrun (IBV_EVENT_CQ_ERR)", raw(qp.number())));
    story.add("its {} were all unpolled when one more came", counted(capacity, "completion"));
    add_fix(Failure::cq_overrun, story);
    story.add("each QP that completes on it now enters the error state (IBV_EVENT_QP_FATAL)");
    observe::tell(cause, story.text(), qp.number());
  });
}

// Programs that are shutting down send to peers that have gone.
void Explainer::on_stray(Qpn destination, const Path& path) {
  if_memory_allows([&] {
    if (is_known("stray/")) return;
    Story story(base::format("an unreliable message for QP {:#x} was dropped", raw(destination)));
    story.narrow_cause("stray");
    if (path.reach == Path::Reach::nowhere) {
      story.add("{}", why_unreachable(host_, path.destination));
    } else {
      story.add("{}", row_of(Failure::no_such_qp).cause);
      add_fix(Failure::no_such_qp, story);
    }
    if (path.reach == Path::Reach::this_host &&
        Peer{destination, neighbours_.latest_board(slot_of(destination))}.has_come_and_gone()) {
      return observe::keep_for_the_end(story.cause(), story.text());
    }
    suspect(story, nic_.receives == 0 ? Weight::heavy : Weight::light);
  });
}

bool Explainer::is_known(std::string_view cause) const {
  const auto suspicion = suspicions_.find(cause);
  return observe::was_told(cause) ||
         (suspicion != suspicions_.end() && suspicion->second.receives == nic_.receives);
}

void Explainer::suspect(const Story& story, Weight weight) {
  if (story.was_told()) return;
  suspicions_.insert_or_assign(story.cause(), Suspicion{story, weight, nic_.receives});
  observe::keep_for_the_end(story.cause(), story.text());
  if (!patience_.running()) patience_.start(patience);
}

void Explainer::voice_suspicions(Weight least) {
  for (const auto& [cause, suspicion] : std::exchange(suspicions_, {})) {
    if (suspicion.receives == nic_.receives && suspicion.weight >= least)
      suspicion.story.tell(nic_);
  }
}

void Explainer::conclude() noexcept {
  if_memory_allows([this] { voice_suspicions(Weight::heavy); });
}

}  // namespace urnic::explain
