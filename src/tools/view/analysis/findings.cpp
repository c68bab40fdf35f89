#include "tools/view/analysis/findings.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "tools/view/model/names.hpp"

namespace urnic::view {
namespace {

using Kind = Step::Kind;
using trace::Timer;

constexpr size_t max_examples = 4;

bool is_own_packet(const Step& step) {
  return step.kind == Kind::packet && !step.has(Step::shared);
}

bool is_timer(const Step& step, Timer timer) {
  return step.kind == Kind::timer && step.code == raw(timer);
}

bool is_gap(const Step& step) {
  return is_own_packet(step) && step.has(Step::inferred) && !step.has(Step::lost) &&
         step.bytes == 0;
}

bool is_fpdu(const Step& step) { return step.kind == Kind::fpdu; }

std::string packet_with_psn(const Recording& /*recording*/, const Step& step) {
  return base::format(
      "{} {}", packet_name(step),
      psn_range(step.psn, step.has(Step::inferred) ? static_cast<uint64_t>(step.value) : 1));
}

struct Anomaly {
  std::string_view kind;
  std::string_view noun;
  std::string_view phrase;
  bool (*applies)(const Step&);
  std::string (*example)(const Recording&, const Step&);
};

constexpr std::array anomalies{
    Anomaly{"fault", "fault", "injected", [](const Step& step) { return step.kind == Kind::fault; },
            [](const Recording& recording, const Step& step) {
              return recording.texts[static_cast<size_t>(step.value)];
            }},
    Anomaly{"loss", "packet", "lost", [](const Step& step) { return step.has(Step::lost); },
            packet_with_psn},
    Anomaly{"gap", "packet", "missed by the capture, but delivered",
            [](const Step& step) { return is_gap(step) && !step.has(Step::unconfirmed); },
            packet_with_psn},
    Anomaly{"gap", "packet",
            "not in the capture, which does not show whether the network or the sniffer dropped it",
            [](const Step& step) { return is_gap(step) && step.has(Step::unconfirmed); },
            packet_with_psn},
    Anomaly{"bad ICRC", "packet", "with a wrong ICRC in the capture only, since it was accepted",
            [](const Step& step) { return step.has(Step::altered); }, packet_with_psn},
    Anomaly{"pause", "stall", "while the link was told to pause",
            [](const Step& step) { return step.kind == Kind::pause; },
            [](const Recording& /*recording*/, const Step& step) { return pause_text(step); }},
    Anomaly{"bad ICRC", "packet", "with a wrong ICRC",
            [](const Step& step) {
              return step.is_on_wire() && step.discard == trace::Discard::bad_icrc;
            },
            packet_with_psn},
    Anomaly{
        "NAK", "negative acknowledgement", "from the responder",
        [](const Step& step) { return is_own_packet(step) && step.is_nak() && !step.is_rnr_nak(); },
        packet_with_psn},
    Anomaly{"RNR", "attempt", "found no receive posted",
            [](const Step& step) {
              return (is_own_packet(step) && step.is_rnr_nak()) ||
                     (step.kind == Kind::answer && step.failure == core::Failure::no_receive);
            },
            nullptr},
    Anomaly{"refusal", "message", "dropped by the responder",
            [](const Step& step) {
              return step.is_request() && !is_reliable(step.opcode().service) &&
                     core::failed(step.failure);
            },
            [](const Recording& /*recording*/, const Step& step) {
              return std::string(row_of(step.failure).cause);
            }},
    Anomaly{
        "no QP", "packet", "dropped, since the QP was not ready or not meant for it",
        [](const Step& step) { return step.is_on_wire() && step.discard == trace::Discard::no_qp; },
        packet_with_psn},
    Anomaly{"timeout", "wait", "for an answer ran out",
            [](const Step& step) {
              return is_timer(step, Timer::timeout) || is_timer(step, Timer::silence);
            },
            nullptr},
    Anomaly{"retransmission", "packet", "sent again",
            [](const Step& step) {
              return step.is_on_wire() && step.has(Step::resent) && !step.has(Step::inferred);
            },
            packet_with_psn},
    Anomaly{"ECN", "packet", "marked as having met congestion",
            [](const Step& step) { return step.has(Step::congested); }, nullptr},
    Anomaly{"CNP", "congestion notification", "from the responder",
            [](const Step& step) { return step.is_cnp(); }, nullptr},
    Anomaly{"gap", "FPDU", "behind bytes that could not be read",
            [](const Step& step) { return is_fpdu(step) && step.value != 0; }, fpdu_name},
    Anomaly{
        "bad CRC", "FPDU", "with a wrong CRC",
        [](const Step& step) { return is_fpdu(step) && step.discard == trace::Discard::bad_icrc; },
        fpdu_name},
    Anomaly{"unread", "FPDU", "not carried out, since the connection had ended",
            [](const Step& step) { return is_fpdu(step) && step.discard == trace::Discard::no_qp; },
            fpdu_name},
    Anomaly{"retransmission", "FPDU", "sent again by TCP, whole or in part",
            [](const Step& step) { return is_fpdu(step) && step.has(Step::resent); }, fpdu_name},
};

std::optional<Finding> look_for(const Anomaly& anomaly, const Recording& recording, const Op& op) {
  uint64_t count = 0;
  bool inferred = false;
  std::vector<std::string> examples;
  for (const Step& step : op.steps) {
    if (!anomaly.applies(step)) continue;
    count += step.kind == Kind::packet && step.has(Step::inferred)
                 ? static_cast<uint64_t>(step.value)
                 : 1;
    const Party& receiver = recording.party_of(op, opposite(step.side));
    const bool loss_was_seen = step.has(Step::never_arrives) || receiver.traced;
    inferred = inferred || step.has(Step::inferred) || (anomaly.kind == "loss" && !loss_was_seen);
    if (anomaly.example == nullptr || examples.size() > max_examples) continue;
    std::string example = anomaly.example(recording, step);
    if (std::ranges::count(examples, example) == 0) examples.push_back(std::move(example));
  }
  if (count == 0) return std::nullopt;

  std::string text = base::format("{} {}", counted(count, anomaly.noun), anomaly.phrase);
  if (examples.size() > max_examples) examples.back() = "and more";
  for (const std::string& example : examples)
    text.append(&example == examples.data() ? ": " : ", ").append(example);
  return Finding{anomaly.kind, std::move(text), inferred};
}

}  // namespace

bool is_anomaly(const Step& step) {
  return std::ranges::any_of(anomalies,
                             [&](const Anomaly& anomaly) { return anomaly.applies(step); });
}

std::vector<Finding> findings_of(const Recording& recording, const Op& op) {
  std::vector<Finding> findings;
  if (op.status == Status::failed) {
    const auto is_guessed = [](const Step& step) { return step.has(Step::guessed); };
    findings.push_back(
        {"failure", cause_of(recording, op), std::ranges::any_of(op.steps, is_guessed)});
  }
  if (std::ranges::none_of(op.steps, is_anomaly)) return findings;
  for (const Anomaly& anomaly : anomalies) {
    if (std::optional<Finding> finding = look_for(anomaly, recording, op))
      findings.push_back(std::move(*finding));
  }
  return findings;
}

size_t packets_seen(const Op& op) {
  return static_cast<size_t>(std::ranges::count_if(op.steps, [](const Step& step) {
    return is_fpdu(step) || (is_own_packet(step) && !step.has(Step::inferred));
  }));
}

}  // namespace urnic::view
