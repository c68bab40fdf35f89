#include <algorithm>

#include "base/text.hpp"
#include "tools/view/analysis/findings.hpp"
#include "tools/view/model/names.hpp"
#include "tools/view/output/writers.hpp"

namespace urnic::view {
namespace {

// Escapes text from a recording, so that it cannot start a new line or control the terminal.
std::string on_one_line(std::string_view text) {
  std::string line;
  for (size_t at = 0; at < text.size(); ++at) {
    const auto byte = static_cast<uint8_t>(text[at]);
    const bool is_wide_control =
        byte == 0xc2 && at + 1 < text.size() && static_cast<uint8_t>(text[at + 1]) < 0xa0;
    if (byte == '\n') {
      line += "; ";
      while (at + 1 < text.size() && text[at + 1] == ' ') ++at;
    } else if (byte < ' ' || byte == 0x7f || is_wide_control) {
      line += base::format("\\x{:02x}", is_wide_control ? static_cast<uint8_t>(text[++at]) : byte);
    } else {
      line += text[at];
    }
  }
  return line;
}

class TextWriter {
 public:
  TextWriter(const Recording& recording, OutputFile& output)
      : recording_(recording), output_(output) {
    for (const Party& party : recording.parties) names_.push_back(on_one_line(party_name(party)));
  }

  void write(const Event& event) {
    output_ << base::format("{} {}  {}  {}\n", event_kind_name(event.kind), seconds(event.time),
                            name_of(event.where), on_one_line(event.text));
  }

  void write(size_t number, const Op& op) {
    const Connection& connection = recording_.connections[op.connection];
    output_ << base::format("op {}  {}  {} > {}  {} {}  {}  {}  {}\n", number, seconds(op.start),
                            name_of(connection.requester), name_of(connection.responder),
                            service_name(recording_, op), op_name(op), details_of(op),
                            duration_text(op.end - op.start), status_name(op.status));
    for (const Finding& finding : findings_of(recording_, op)) {
      output_ << base::format("finding op {}  {}  {}{}\n", number, finding.kind,
                              on_one_line(finding.text), finding.inferred ? " (inferred)" : "");
    }
  }

 private:
  std::string seconds(Timestamp time) const {
    return base::format("{:.6f}", static_cast<double>(time - recording_.origin) / 1e9);
  }

  std::string name_of(const Endpoint& end) const {
    const std::string& name = names_[end.party];
    if (end.qp) return base::format("{}/{:#x}", name, raw(*end.qp));
    if (end.port == 0) return name;
    const bool is_ipv6 = name.find(':') != std::string::npos;
    return base::format("{}:{}", is_ipv6 ? "[" + name + "]" : name, end.port);
  }

  std::string numbers_of(const Op& op) const {
    if (op.psns == 0) return "";
    return recording_.is_iwarp(op) ? base::format("MSN {}, ", op.first_psn)
                                   : psn_range(op.first_psn, op.psns) + ", ";
  }

  std::string details_of(const Op& op) const {
    std::string text;
    if (is_handshake(op.work)) {
      for (const Step& step : op.steps)
        text.append(text.empty() ? "" : ", ").append(handshake_message_name(step));
      return text;
    }
    if (!is_request(op.work)) return "local";
    text = base::format("{}{} B", op.partial ? "at least " : "", op.length);
    if ((op.flags & trace::PostedBody::solicited) != 0) text += ", solicited";
    const size_t packets = packets_seen(op);
    if (op.psns != 0 || packets != 0) {
      return base::format("{}  {}{}", text, numbers_of(op),
                          counted(packets, packet_noun(recording_, op)));
    }
    const bool went = std::ranges::any_of(op.steps, [](const Step& step) {
      return step.kind == Step::Kind::piece || step.kind == Step::Kind::copy;
    });
    return text + (went ? "  direct" : "  not sent");
  }

  const Recording& recording_;
  OutputFile& output_;
  std::vector<std::string> names_;
};

}  // namespace

void write_text(const Recording& recording, Range range, OutputFile& output) {
  for (const std::string& note : recording.notes) output << "note  " << on_one_line(note) << "\n";
  if (!recording.account.empty()) output << "note  " << recording.account << "\n";
  TextWriter writer(recording, output);
  auto event = recording.events.begin();
  for (size_t number = range.first; number <= std::min(range.last, recording.ops.size());
       ++number) {
    const Op& op = recording.ops[number - 1];
    for (; event != recording.events.end() && event->time < op.start; ++event) {
      if (range.first == 1 || number != range.first) writer.write(*event);
    }
    writer.write(number, op);
  }
  if (range.last < recording.ops.size()) return;
  for (; event != recording.events.end(); ++event) writer.write(*event);
}

}  // namespace urnic::view
