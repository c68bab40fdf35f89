#include "tools/view/analysis/findings.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "tools/view/model/names.hpp"

namespace urnic::view {
namespace {

using Kind = Step::Kind;
using trace::Timer;

constexpr size_t most_examples = 4;

bool is_own_packet(const Step& step) {
  return step.kind == Kind::packet && !step.has(Step::shared);
}

bool is_timer(const Step& step, Timer timer) {
  return step.kind == Kind::timer && step.code == raw(timer);
}

bool is_fpdu(const Step& step) { return step.kind == Kind::fpdu; }

std::string packet_with_psn(const Story& /*story*/, const Step& step) {
  return base::format(
      "{} {}", packet_name(step),
      psn_range(step.psn, step.has(Step::inferred) ? static_cast<uint64_t>(step.value) : 1));
}

struct Trouble {
  std::string_view kind;
  std::string_view noun;
  std::string_view phrase;
  bool (*applies)(const Step&);
  std::string (*example)(const Story&, const Step&);
};

constexpr std::array troubles{
    Trouble{"fault", "fault", "injected", [](const Step& step) { return step.kind == Kind::fault; },
            [](const Story& story, const Step& step) {
              return story.texts[static_cast<size_t>(step.value)];
            }},
    Trouble{"loss", "packet", "lost", [](const Step& step) { return step.has(Step::lost); },
            packet_with_psn},
    Trouble{"gap", "packet", "missed by the capture, but delivered",
            [](const Step& step) {
              return is_own_packet(step) && step.has(Step::inferred) && !step.has(Step::lost) &&
                     step.bytes == 0;
            },
            packet_with_psn},
    Trouble{"bad ICRC", "packet", "with a wrong ICRC",
            [](const Step& step) {
              return step.is_on_wire() && step.discard == trace::Discard::bad_icrc;
            },
            packet_with_psn},
    Trouble{
        "NAK", "negative acknowledgement", "from the responder",
        [](const Step& step) { return is_own_packet(step) && step.is_nak() && !step.is_rnr_nak(); },
        packet_with_psn},
    Trouble{"RNR", "attempt", "found no receive posted",
            [](const Step& step) {
              return (is_own_packet(step) && step.is_rnr_nak()) ||
                     (step.kind == Kind::answer && step.failure == core::Failure::no_receive);
            },
            nullptr},
    Trouble{"refusal", "message", "dropped by the responder",
            [](const Step& step) {
              return step.is_request() && !is_reliable(step.opcode().service) &&
                     core::failed(step.failure);
            },
            [](const Story& /*story*/, const Step& step) {
              return std::string(row_of(step.failure).cause);
            }},
    Trouble{
        "no QP", "packet", "dropped, since the QP was not ready or not meant for it",
        [](const Step& step) { return step.is_on_wire() && step.discard == trace::Discard::no_qp; },
        packet_with_psn},
    Trouble{"timeout", "wait", "for an answer ran out",
            [](const Step& step) {
              return is_timer(step, Timer::timeout) || is_timer(step, Timer::silence);
            },
            nullptr},
    Trouble{"retransmission", "packet", "sent again",
            [](const Step& step) {
              return step.is_on_wire() && step.has(Step::resent) && !step.has(Step::inferred);
            },
            packet_with_psn},
    Trouble{"ECN", "packet", "marked as having met congestion",
            [](const Step& step) { return step.has(Step::congested); }, nullptr},
    Trouble{"CNP", "congestion notification", "from the responder",
            [](const Step& step) { return step.is_cnp(); }, nullptr},
    Trouble{"gap", "FPDU", "behind bytes that could not be read",
            [](const Step& step) { return is_fpdu(step) && step.value != 0; }, fpdu_name},
    Trouble{
        "bad CRC", "FPDU", "with a wrong CRC",
        [](const Step& step) { return is_fpdu(step) && step.discard == trace::Discard::bad_icrc; },
        fpdu_name},
    Trouble{"unread", "FPDU", "not carried out, since the connection had ended",
            [](const Step& step) { return is_fpdu(step) && step.discard == trace::Discard::no_qp; },
            fpdu_name},
    Trouble{"retransmission", "FPDU", "sent again by TCP, whole or in part",
            [](const Step& step) { return is_fpdu(step) && step.has(Step::resent); }, fpdu_name},
};

std::optional<Finding> look_for(const Trouble& trouble, const Story& story, const Op& op) {
  uint64_t count = 0;
  bool inferred = false;
  std::vector<std::string> examples;
  for (const Step& step : op.steps) {
    if (!trouble.applies(step)) continue;
    count += step.kind == Kind::packet && step.has(Step::inferred)
                 ? static_cast<uint64_t>(step.value)
                 : 1;
    const Side receiver = step.side == Side::requester ? Side::responder : Side::requester;
    const bool loss_was_seen = step.has(Step::never_arrives) || story.party_of(op, receiver).traced;
    inferred = inferred || step.has(Step::inferred) || (trouble.kind == "loss" && !loss_was_seen);
    if (trouble.example == nullptr || examples.size() > most_examples) continue;
    std::string example = trouble.example(story, step);
    if (std::ranges::count(examples, example) == 0) examples.push_back(std::move(example));
  }
  if (count == 0) return std::nullopt;

  std::string text = base::format("{} {}", counted(count, trouble.noun), trouble.phrase);
  if (examples.size() > most_examples) examples.back() = "and more";
  for (const std::string& example : examples)
    text.append(&example == examples.data() ? ": " : ", ").append(example);
  return Finding{trouble.kind, std::move(text), inferred};
}

}  // namespace

bool is_trouble(const Step& step) {
  return std::ranges::any_of(troubles,
                             [&](const Trouble& trouble) { return trouble.applies(step); });
}

std::vector<Finding> findings_of(const Story& story, const Op& op) {
  std::vector<Finding> findings;
  if (op.status == Status::failed) {
    const auto is_guessed = [](const Step& step) { return step.has(Step::guessed); };
    findings.push_back({"failure", cause_of(story, op), std::ranges::any_of(op.steps, is_guessed)});
  }
  if (std::ranges::none_of(op.steps, is_trouble)) return findings;
  for (const Trouble& trouble : troubles) {
    if (std::optional<Finding> finding = look_for(trouble, story, op))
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
