#include "tools/view/analysis/stream_logs.hpp"

#include <algorithm>

#include "tools/view/analysis/iwarp_connection.hpp"
#include "tools/view/model/decode.hpp"
#include "tools/view/model/names.hpp"

namespace urnic::view {
namespace {

using Kind = Step::Kind;
using trace::StreamStep;

constexpr size_t received = 0;
constexpr size_t sent = 1;

bool is_arrival(const Step& step) { return step.kind == Kind::fpdu || step.kind == Kind::arrival; }

bool has_ended(const StreamLog& log) {
  return std::ranges::any_of(log.control_steps, [](const std::vector<Step>& steps) {
    return !std::ranges::all_of(steps, &Step::is_mpa_frame);
  });
}

// An end that is killed records no close, but its peer sees one.
std::vector<Step> join_control_steps(const StreamLog* sender, const StreamLog* receiver) {
  std::vector<Step> control_steps =
      sender != nullptr ? sender->control_steps[sent] : std::vector<Step>();
  if (receiver == nullptr) return control_steps;
  for (const Step& arrival : receiver->control_steps[received]) {
    const auto found = std::ranges::find(control_steps, arrival.code, &Step::code);
    found != control_steps.end() ? found->merge_arrival(arrival) : control_steps.push_back(arrival);
  }
  return control_steps;
}

}  // namespace

StreamLog* StreamLogs::log_of(uint32_t party, Qpn qp) const {
  const auto found = by_qp_.find({party, qp});
  return found == by_qp_.end() ? nullptr : found->second;
}

StreamLog& StreamLogs::open(uint32_t party, uint64_t fabric, const Record& record) {
  const auto body = record.body<trace::StreamBody>();
  const bool is_active = record.kind == trace::Kind::stream_sent;
  StreamLog& log = logs_.emplace_back(
      StreamLog{{party}, {.party = recording_.untraced_party(body.peer), .port = body.peer_port}});
  log.is_active = is_active;
  const auto pairing_key = [&](bool of_active) {
    return PairingKey{body.peer.is_loopback() ? fabric : 0,
                      is_active ? body.own_port : body.peer_port,
                      is_active ? body.peer_port : body.own_port, of_active};
  };
  if (const auto waiting = unpaired_.extract(pairing_key(!is_active))) {
    log.other = waiting.mapped();
    log.other->other = &log;
  } else {
    unpaired_[pairing_key(is_active)] = &log;
  }
  return log;
}

void StreamLogs::take_control(uint32_t party, uint64_t fabric, const Record& record) {
  if (record.detail > raw(StreamStep::reset)) return;
  const auto body = record.body<trace::StreamBody>();
  StreamLog*& log = by_sockets_[{party, body.peer, body.own_port, body.peer_port}];
  if (record.detail == raw(StreamStep::request)) log = &open(party, fabric, record);
  if (log == nullptr) return;
  if (record.qp != Qpn{}) {
    log->end.qp = record.qp;
    by_qp_[{party, record.qp}] = log;
  }
  const bool is_sent = record.kind == trace::Kind::stream_sent;
  Step step{.time = record.time_ns,
            .arrived = is_sent ? unknown_time : record.time_ns,
            .bytes = body.private_bytes,
            .flags = body.peer_to_peer != 0 ? Step::peer_to_peer : 0,
            .kind = Kind::stream,
            .code = record.detail};
  if (step.is_mpa_frame()) {
    step.value = recording_.store_text(mpa_parameters({.revision = body.revision,
                                                       .wants_crcs = false,
                                                       .is_enhanced = body.revision > 1,
                                                       .ird = body.ird,
                                                       .ord = body.ord,
                                                       .peer_to_peer = body.peer_to_peer != 0}));
  }
  // Closing a socket that was reset sends nothing.
  if (std::ranges::count(log->control_steps[received], raw(StreamStep::reset), &Step::code) != 0)
    return;
  std::vector<Step>& control_steps = log->control_steps[is_sent ? sent : received];
  if (std::ranges::count(control_steps, step.code, &Step::code) == 0) control_steps.push_back(step);
}

Step* StreamLogs::take_fpdu(StreamLog& log, const Record& record) {
  const bool is_sent = record.kind == trace::Kind::fpdu_sent;
  const uint64_t place = log.fpdus[is_sent ? sent : received]++;
  std::optional<Step> step = decode_fpdu(recording_, record.after(sizeof(trace::PacketBody)));
  if (!step && is_sent) return nullptr;
  if (!step) step = Step{.kind = Kind::arrival};
  step->time = record.time_ns;
  step->psn = place;
  if (is_sent) return &log.sent.emplace_back(*step);
  step->arrived = step->time;
  return &log.received.steps.emplace_back(*step);
}

// TCP keeps the order and loses nothing, so the nth FPDU that arrives is the nth that was sent.
std::deque<Step> StreamLogs::join(StreamLog* sender, StreamLog* receiver) const {
  std::deque<Step> departures;
  std::deque<Step> arrivals;
  if (sender != nullptr) departures.swap(sender->sent);
  if (receiver != nullptr) arrivals.swap(receiver->received.steps);
  std::ranges::stable_sort(arrivals, {}, &Step::psn);
  const bool reads_no_more = receiver != nullptr && has_ended(*receiver) &&
                             !recording_.parties[receiver->end.party].trace_full_at;

  std::deque<Step> steps;
  for (; !departures.empty(); departures.pop_front()) {
    Step& step = steps.emplace_back(departures.front());
    for (; !arrivals.empty() && arrivals.front().psn <= step.psn; arrivals.pop_front()) {
      const Step& arrival = arrivals.front();
      is_arrival(arrival) ? step.merge_arrival(arrival) : steps.push_back(arrival);
    }
    if (step.arrived == unknown_time && reads_no_more) step.discard = trace::Discard::no_qp;
  }
  for (; !arrivals.empty(); arrivals.pop_front()) {
    if (arrivals.front().kind != Kind::arrival) steps.push_back(arrivals.front());
  }
  for (const Step& step : join_control_steps(sender, receiver)) {
    step.is_mpa_frame() ? steps.push_front(step) : steps.push_back(step);
  }
  return steps;
}

void StreamLogs::finish() {
  for (StreamLog& log : logs_) {
    StreamLog* other = log.other;
    if (other != nullptr && !log.is_active) continue;
    std::array ends{IwarpEnd{log.end, join(&log, other), std::move(log.fetched)},
                    IwarpEnd{other != nullptr ? other->end : log.peer, join(other, &log)}};
    if (other != nullptr) ends[1].fetched = std::move(other->fetched);
    // A QP's own records may not name its peer.
    if (log.connection) recording_.connections[*log.connection].responder = ends[1].end;
    if (other != nullptr && other->connection)
      recording_.connections[*other->connection].responder = log.end;
    rebuild_iwarp_connection(recording_, ends);
  }
}

}  // namespace urnic::view
