#include <algorithm>
#include <map>

#include "base/text.hpp"
#include "tools/view/analysis/findings.hpp"
#include "tools/view/model/names.hpp"
#include "tools/view/output/json.hpp"
#include "tools/view/output/writers.hpp"

namespace urnic::view {
namespace {

// Each party is a process and each QP or TCP port a thread, on which packets and events are
// instants. Operations overlap, so they are asynchronous slices.
class PerfettoWriter {
 public:
  PerfettoWriter(const Recording& recording, Json& json) : recording_(recording), json_(json) {}

  void write(size_t number, const Op& op) {
    const Connection& connection = recording_.connections[op.connection];
    slice("b", number, op, op.start);
    slice("e", number, op, op.end);
    for (const Step& step : op.steps) {
      if (step.has(Step::shared)) continue;
      const std::string name = name_of(op, step);
      instant(connection.end(step.side), step.time, name, number);
      if (step.arrived != unknown_time) {
        instant(connection.end(opposite(step.side)), step.arrived, name + " arrives", number);
      }
    }
    if (op.fetched != unknown_time) instant(connection.requester, op.fetched, "fetched", number);
    if (op.polled != unknown_time) instant(connection.requester, op.polled, "polled", number);
  }

  void instant(const Endpoint& where, Timestamp time, std::string_view name, size_t number = 0) {
    const Json::Scope event = json_.object();
    place("i", where, time).add("name", name).add("s", "t");
    const Json::Scope arguments = json_.object("args");
    json_.add_if_set("op", number);
  }

  void name_tracks() {
    for (uint32_t party = 0; party < recording_.parties.size(); ++party) {
      name_track("process_name", party, 0, party_name(recording_.parties[party]));
    }
    for (const auto& [end, thread] : threads_) {
      const auto& [party, qp, port] = end;
      const std::string otherwise = port != 0 ? base::format("port {}", port) : "adapter";
      name_track("thread_name", party, thread, qp ? base::format("QP {:#x}", raw(*qp)) : otherwise);
    }
  }

 private:
  Json& place(std::string_view phase, const Endpoint& where, Timestamp time) {
    // Thread ids follow the process ids, because Perfetto expects them not to overlap.
    const size_t thread = threads_
                              .try_emplace({where.party, where.qp, where.port},
                                           recording_.parties.size() + 1 + threads_.size())
                              .first->second;
    const Timestamp elapsed = std::max<Timestamp>(time - recording_.origin, 0);
    return json_.add("ph", phase)
        .add("pid", where.party + 1)
        .add("tid", thread)
        .add_literal("ts", base::format("{}.{:03}", elapsed / 1000, elapsed % 1000));
  }

  void slice(std::string_view phase, size_t number, const Op& op, Timestamp time) {
    const Json::Scope event = json_.object();
    place(phase, recording_.connections[op.connection].requester, time)
        .add("name", op_name(op))
        .add("cat", "rdma");
    {
      const Json::Scope id = json_.object("id2");
      json_.add("local", base::format("{:#x}", number));
    }
    if (phase != "b") return;
    const Json::Scope arguments = json_.object("args");
    json_.add("op", number).add("bytes", op.length).add("status", status_name(op.status));
    for (const Finding& finding : findings_of(recording_, op)) {
      json_.add(finding.kind, finding.inferred ? finding.text + " (inferred)" : finding.text);
    }
  }

  std::string name_of(const Op& op, const Step& step) const {
    if (is_handshake(op.work)) return handshake_message_name(step);
    switch (step.kind) {
      case Step::Kind::piece: return "request in the ring";
      case Step::Kind::answer: return "answer in the ring";
      case Step::Kind::copy: return "direct copy";
      case Step::Kind::timer:
        return step.code == raw(trace::Timer::rnr_wait) ? "RNR wait" : "retry timer";
      case Step::Kind::fault:
        return "injected fault: " + recording_.texts[static_cast<size_t>(step.value)];
      case Step::Kind::receive_posted: return "receive posted";
      case Step::Kind::receive_completed: return "receive completed";
      case Step::Kind::receive_polled: return "receive polled";
      case Step::Kind::state: return base::format("enters {}", state_name(step.code));
      case Step::Kind::pause: return "stall of " + pause_text(step);
      case Step::Kind::fpdu:
        return fpdu_name(recording_, step) + (step.has(Step::resent) ? ", resent by TCP" : "");
      default:
        return base::format("{} {}{}{}{}", packet_name(step), psn_range(step.psn, 1),
                            step.has(Step::resent) ? ", resent" : "",
                            step.has(Step::lost) ? ", lost" : "",
                            step.has(Step::inferred) ? " (inferred)" : "");
    }
  }

  void name_track(std::string_view kind, uint32_t party, size_t thread, std::string_view name) {
    const Json::Scope event = json_.object();
    json_.add("ph", "M").add("name", kind).add("pid", party + 1).add_if_set("tid", thread);
    const Json::Scope arguments = json_.object("args");
    json_.add("name", name);
  }

  const Recording& recording_;
  Json& json_;
  std::map<std::tuple<uint32_t, std::optional<Qpn>, uint16_t>, size_t> threads_;
};

}  // namespace

void write_perfetto(const Recording& recording, Range range, OutputFile& output) {
  Json json(output);
  {
    const Json::Scope file = json.object();
    json.add("displayTimeUnit", "ns");
    const Json::Scope events = json.array("traceEvents");
    PerfettoWriter writer(recording, json);
    for (size_t number = range.first; number <= std::min(range.last, recording.ops.size());
         ++number) {
      writer.write(number, recording.ops[number - 1]);
    }
    for (const Event& event : recording.events) writer.instant(event.where, event.time, event.text);
    writer.name_tracks();
  }
  json.finish();
  output << "\n";
}

}  // namespace urnic::view
