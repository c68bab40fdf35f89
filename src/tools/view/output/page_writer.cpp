// Writes the page with its data. page/types.d.ts describes that data.
#include <algorithm>
#include <cmath>
#include <set>

#include "adapter/core/retries.hpp"
#include "base/product.hpp"
#include "base/text.hpp"
#include "tools/view/analysis/findings.hpp"
#include "tools/view/model/cm_fields.hpp"
#include "tools/view/model/decode.hpp"
#include "tools/view/model/names.hpp"
#include "tools/view/output/json.hpp"
#include "tools/view/output/selection.hpp"
#include "tools/view/output/writers.hpp"

namespace urnic::view {
namespace {

// Defines `page_head` and `page_tail`, between which the data goes.
#include "page.inc"

using Kind = Step::Kind;
using H = protocol::Header;

constexpr size_t max_events = 5000;

constexpr std::array<std::pair<uint16_t, std::string_view>, 9> header_names{
    {{H::deth, "DETH"},
     {H::xrceth, "XRCETH"},
     {H::feth, "FETH"},
     {H::reth, "RETH"},
     {H::atomic_eth, "AtomicETH"},
     {H::aeth, "AETH"},
     {H::atomic_ack_eth, "AtomicAckETH"},
     {H::immdt, "ImmDt"},
     {H::ieth, "IETH"}}};

constexpr std::array<std::pair<uint32_t, std::string_view>, 11> step_flags{
    {{Step::lost, "lost"},
     {Step::resent, "resent"},
     {Step::inferred, "inferred"},
     {Step::shared, "shared"},
     {Step::congested, "congested"},
     {Step::truncated, "cut"},
     {Step::by_reference, "byReference"},
     {Step::unconfirmed, "unconfirmed"},
     {Step::altered, "altered"},
     {Step::after_failure, "afterFailure"},
     {Step::terminated, "terminated"}}};

constexpr std::array<std::string_view, 4> positions{"middle", "first", "last", "only"};

std::string_view block_name(core::Block block) {
  switch (block) {
    case core::Block::descriptor_rings: return "rings";
    case core::Block::qp_table: return "qpTable";
    case core::Block::key_table: return "keyTable";
    case core::Block::dma_engine: return "dma";
    case core::Block::completion_queue: return "cqe";
    case core::Block::retry_timer: return "retry";
    case core::Block::rx_parser: return "rx";
  }
  return "qpTable";
}

std::string hex_of(ConstBytes bytes) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text;
  for (const std::byte byte : bytes)
    text.append(1, digits[raw(byte) >> 4]).append(1, digits[raw(byte) & 0xf]);
  return text;
}

class DataWriter {
 public:
  DataWriter(const Recording& recording, Json& json) : recording_(recording), json_(json) {}

  void write_tables() {
    write_opcodes();
    const Json::Scope failures = json_.array("failures");
    for (const core::FailureRow& row : core::failure_table()) {
      const Json::Scope failure = json_.object();
      json_.add("cause", row.cause)
          .add("block", block_name(row.block))
          .add("status", completion_status_name(row.requester_status))
          .add("receiverStatus", completion_status_name(row.receiver_status));
    }
  }

  void write_totals(const Selection::Totals& totals) {
    const Json::Scope object = json_.object("totals");
    json_.add("all", recording_.ops.size())
        .add("ops", totals.ops)
        .add("failed", totals.failed)
        .add("troubled", totals.anomalous)
        .add("packets", totals.packets)
        .add("events", recording_.events.size())
        .add("duration", recording_.finish - recording_.origin);
  }

  void write_plots(const Plots& plots) {
    const Json::Scope object = json_.object("plots");
    json_.add("start", plots.start - recording_.origin).add("binWidth", plots.bin_width);
    const Json::Scope bins = json_.array("bins");
    for (const Plots::Bin& bin : plots.bins) {
      const Json::Scope entry = json_.object();
      json_.add_literal("bytes", base::format("{:.6g}", bin.bytes))
          .add("median", bin.median_latency)
          .add("worst", bin.worst_latency)
          .add("retransmits", bin.retransmits);
      const Json::Scope causes = json_.array("causes");
      for (const Plots::Cause& cause : bin.causes) json_.add({}, cause.op);
    }
  }

  void write_ops(const Selection& selection, std::span<const Caption> captions) {
    const Json::Scope ops = json_.array("ops");
    for (const size_t index : selection.ops) {
      const Json::Scope object = json_.object();
      json_.add("number", index + 1);
      write_op(recording_.ops[index], selection.steps_per_op);
      const auto caption = std::ranges::find(captions, index, &Caption::op);
      if (caption == captions.end()) continue;
      const Json::Scope lesson = json_.object("lesson");
      json_.add("family", caption->family).add("title", caption->title).add("text", caption->text);
    }
  }

  // If there are too many events, state changes are dropped first.
  void write_events() {
    const auto is_notable = [](const Event& event) { return event.kind != Event::Kind::state; };
    size_t room_for_notable =
        std::min<size_t>(std::ranges::count_if(recording_.events, is_notable), max_events / 2);
    size_t room_for_states = max_events - room_for_notable;
    const Json::Scope events = json_.array("events");
    for (const Event& event : recording_.events) {
      size_t& room = is_notable(event) ? room_for_notable : room_for_states;
      if (room == 0) continue;
      --room;
      const Json::Scope object = json_.object();
      json_.add("time", event.time - recording_.origin)
          .add("kind", event_kind_name(event.kind))
          .add("text", event.text);
      write_end("where", event.where);
    }
  }

  // Writes the parties that the written operations and events refer to.
  void write_parties() {
    const Json::Scope parties = json_.object("parties");
    for (const uint32_t index : parties_) {
      const Party& party = recording_.parties[index];
      const Json::Scope object = json_.object(std::to_string(index));
      json_.add("name", party.name)
          .add("host", party.host)
          .add("device", party.device)
          .add("pid", party.pid)
          .add("traced", party.traced);
    }
  }

 private:
  void write_opcodes() {
    const Json::Scope opcodes = json_.object("opcodes");
    for (unsigned code = 0; code <= UINT8_MAX; ++code) {
      const protocol::Opcode& opcode = protocol::opcode_of(static_cast<uint8_t>(code));
      if (opcode.role == protocol::Role::undefined) continue;
      const Json::Scope object = json_.object(std::to_string(code));
      json_.add("name", opcode.name)
          .add("service", explain::name_of(opcode.service))
          .add("role", role_name(opcode.role))
          .add("work", work_name(work_of(opcode.operation)))
          .add("position", positions[raw(opcode.position)])
          .add("payload", opcode.has_payload());
      const Json::Scope headers = json_.array("headers");
      for (const auto& [bit, name] : header_names)
        if (opcode.has(bit)) json_.add({}, name);
    }
  }

  static std::string_view role_name(protocol::Role role) {
    if (role == protocol::Role::request) return "request";
    if (role == protocol::Role::read_response) return "response";
    if (role == protocol::Role::congestion_notice) return "cnp";
    return role == protocol::Role::acknowledge ? "ack" : "atomicAck";
  }

  void write_end(std::string_view key, const Endpoint& end) {
    parties_.insert(end.party);
    const Json::Scope object = json_.object(key);
    json_.add("party", end.party);
    if (end.qp) json_.add("qp", raw(*end.qp));
    json_.add_if_set("port", end.port);
  }

  void write_time(std::string_view key, Timestamp time, const Op& op) {
    if (time != unknown_time) json_.add(key, time - op.start);
  }

  void write_op(const Op& op, size_t step_limit) {
    using Posted = trace::PostedBody;
    const Connection& connection = recording_.connections[op.connection];
    json_.add("work", work_name(op.work))
        .add("name", op_name(op))
        .add("service", service_name(recording_, op))
        .add_if_set("iwarp", recording_.is_iwarp(op))
        .add("status", status_name(op.status))
        .add("bytes", op.length)
        .add("start", op.start - recording_.origin)
        .add("duration", op.end - op.start)
        .add("packets", packets_seen(op))
        .add_if_set("failure", raw(op.failure))
        .add_if_set("partial", op.partial)
        .add_if_set("signalled", (op.flags & Posted::signalled) != 0)
        .add_if_set("inline", (op.flags & Posted::inlined) != 0);
    write_end("requester", connection.requester);
    write_end("responder", connection.responder);
    if (op.is_traced()) json_.add("wrId", std::to_string(op.wr_id));
    if (op.address != 0 || op.rkey != Key{}) {
      json_.add("address", base::format("{:#x}", op.address)).add("rkey", raw(op.rkey));
    }
    write_time("fetched", op.fetched, op);
    write_time("completed", op.completed, op);
    write_time("polled", op.polled, op);
    if (const std::optional<bool> swapped = has_swapped(recording_, op))
      json_.add("swapped", *swapped);
    write_findings(op);
    write_steps(op, step_limit);
  }

  void write_findings(const Op& op) {
    const Json::Scope findings = json_.array("findings");
    for (const Finding& finding : findings_of(recording_, op)) {
      const Json::Scope object = json_.object();
      json_.add("kind", finding.kind)
          .add("text", finding.text)
          .add_if_set("inferred", finding.inferred);
    }
  }

  void write_steps(const Op& op, size_t limit) {
    const std::vector<bool> kept = select_steps(op, limit);
    const Json::Scope steps = json_.array("steps");
    for (size_t index = 0, left_out = 0; index < op.steps.size(); ++index) {
      if (!kept[index]) {
        ++left_out;
        continue;
      }
      if (left_out != 0) {
        const Json::Scope object = json_.object();
        json_.add("kind", "omitted").add("side", 0).add("count", std::exchange(left_out, 0));
        write_time("time", op.steps[index - 1].time, op);
      }
      write_step(op, op.steps[index]);
    }
  }

  void write_step(const Op& op, const Step& step) {
    constexpr std::array<std::string_view, 14> kinds{
        "packet",        "packet",           "piece",         "answer", "copy", "timer",  "fault",
        "receivePosted", "receiveCompleted", "receivePolled", "state",  "fpdu", "stream", "pause"};
    constexpr std::array<std::string_view, 6> discards{"",        "duplicate", "outOfSequence",
                                                       "badIcrc", "noQp",      "stale"};
    constexpr std::array<std::string_view, 4> timers{"rnrWait", "timeout", "probe", "silence"};
    const Json::Scope object = json_.object();
    json_.add("kind", kinds[raw(step.kind)])
        .add("side", raw(step.side))
        .add_if_set("bytes", step.bytes)
        .add_if_set("discard", discards[raw(step.discard)])
        .add_if_set("failure", raw(step.failure));
    write_time("time", step.time, op);
    write_time("arrived", step.arrived, op);
    for (const auto& [flag, name] : step_flags) json_.add_if_set(name, step.has(flag));
    switch (step.kind) {
      case Kind::packet: return write_packet(op, step);
      case Kind::fpdu: return write_fpdu(op, step);
      case Kind::stream: return write_stream_step(step);
      case Kind::timer:
        json_.add("name", timers[std::min<size_t>(step.code, timers.size() - 1)])
            .add("wait", step.value);
        return;
      case Kind::pause: json_.add("text", pause_text(step)); return;
      case Kind::fault:
        json_.add("name", recording_.texts[static_cast<size_t>(step.value)]);
        return;
      case Kind::state: json_.add("name", state_name(step.code)); return;
      case Kind::receive_completed:
      case Kind::receive_polled:
        json_.add("wrId", std::to_string(static_cast<uint64_t>(step.value)));
        return;
      default: return;
    }
  }

  void write_fpdu(const Op& op, const Step& step) {
    const protocol::Fpdu fpdu = fpdu_of(recording_, step);
    json_.add("code", step.code)
        .add("headers", hex_of(recording_.headers_of(step)))
        .add("name", is_handshake(op.work) ? handshake_message_name(step) : fpdu.row().name)
        .add("position", positions[raw(position_of(step.has(Step::opens), fpdu.is_last))])
        .add_if_set("unread", step.value);
    if (step.is_terminate()) {
      json_.add("text", protocol::words_for(fpdu.cause)).add("cause", raw(fpdu.cause));
    } else if (!fpdu.row().is_tagged()) {
      json_.add("msn", fpdu.msn);
    }
  }

  void write_stream_step(const Step& step) {
    json_.add("name", handshake_message_name(step))
        .add_if_set("headers", hex_of(recording_.headers_of(step)));
    if (step.is_mpa_frame()) json_.add("text", recording_.texts[static_cast<size_t>(step.value)]);
  }

  void write_cm_message(const Step& step) {
    json_.add("name", handshake_message_name(step));
    const Json::Scope fields = json_.array("fields");
    for (const CmField& field : cm_fields(recording_, step)) {
      const Json::Scope pair = json_.array();
      json_.add({}, field.name).add({}, field.value);
    }
  }

  void write_packet(const Op& op, const Step& step) {
    const ConstBytes stored = recording_.headers_of(step);
    json_.add("code", step.code)
        .add_if_set(
            "headers",
            hex_of(stored.first(std::min<size_t>(stored.size(), step.opcode().header_bytes))));
    if (is_handshake(op.work)) return write_cm_message(step);
    if (!step.is_cnp()) json_.add("psn", protocol::Psn(step.psn).value());
    if (const std::string name = packet_name(step); name != step.opcode().name)
      json_.add("name", name);
    if (step.value > 1) json_.add("count", step.value);
    if (step.is_nak())
      json_.add("nak", step.is_rnr_nak() ? "rnr" : (step.is_sequence_nak() ? "sequence" : "fatal"));
    if (step.is_rnr_nak()) json_.add("wait", core::rnr_delay(step.syndrome.detail()).count());
  }

  const Recording& recording_;
  Json& json_;
  std::set<uint32_t> parties_;
};

}  // namespace

void write_page(const Recording& recording, Range range, std::string_view title,
                std::span<const Caption> captions, OutputFile& output) {
  const Plots plots = plot(recording, range);
  Selection selection = select_ops(recording, range, plots);
  if (!captions.empty()) {
    selection.ops.clear();
    for (const Caption& caption : captions) selection.ops.push_back(caption.op);
  }
  output << page_head;
  Json json(output);
  {
    const Json::Scope data = json.object();
    json.add("title", title)
        .add("version", version)
        .add("fromCaptures", recording.from_captures)
        .add("account", recording.account)
        .add("isTour", !captions.empty());
    {
      const Json::Scope notes = json.array("notes");
      for (const std::string& note : recording.notes) json.add({}, note);
    }
    DataWriter writer(recording, json);
    writer.write_tables();
    writer.write_totals(selection.totals);
    writer.write_plots(plots);
    writer.write_ops(selection, captions);
    writer.write_events();
    writer.write_parties();
  }
  json.finish();
  output << page_tail;
}

}  // namespace urnic::view
