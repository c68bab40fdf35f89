// The viewer's model: operations and their steps. Traces and captures are read into a Recording,
// and every output is written from it.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "adapter/core/failure.hpp"
#include "base/time.hpp"
#include "protocol/fpdu.hpp"
#include "protocol/packet.hpp"
#include "protocol/trace_format.hpp"

namespace urnic::view {

// Nanoseconds since the Unix epoch.
using Timestamp = int64_t;
inline constexpr Timestamp unknown_time = INT64_MIN;

// Keeps a damaged file's times from overflowing any sum or difference.
constexpr Timestamp clamp_time(Timestamp time) {
  constexpr Timestamp year_2100 = 4'102'444'800'000'000'000;
  return time < 0 ? 0 : (time > year_2100 ? year_2100 : time);
}

enum class Side : uint8_t { requester, responder };

constexpr Side opposite(Side side) {
  return side == Side::requester ? Side::responder : Side::requester;
}

// Records and CM messages hold QP number 0 where they name no QP.
constexpr std::optional<Qpn> qp_if_named(Qpn qp) {
  return qp == Qpn{} ? std::nullopt : std::optional(qp);
}

// A traced process, or an address that is known only from its packets.
struct Party {
  std::string name;
  std::string host;
  uint32_t pid = 0;
  bool traced = false;
  Timestamp last_arrival = unknown_time;  // When its last packet arrived.
  std::optional<Timestamp> trace_full_at{};
  std::string device{};  // As HOST/DEVICE, where that is needed to tell parties apart.
};

struct Endpoint {
  uint32_t party = 0;
  std::optional<Qpn> qp{};
  uint16_t port = 0;  // The TCP port, which names an iWARP end whose QP is unknown.
};

// A requester and its responder. Two QPs that both send requests make two connections.
struct Connection {
  Endpoint requester;
  Endpoint responder;
  Service service = Service::rc;
  Transport transport = Transport::roce;

  const Endpoint& end(Side side) const { return side == Side::requester ? requester : responder; }
};

struct Step {
  enum class Kind : uint8_t {
    packet,   // A RoCE packet.
    arrival,  // A packet's arrival. finalize_ops() merges it into the packet's step.
    piece,    // A request, or part of one, in the direct path's ring.
    answer,   // The response to a piece.
    copy,
    timer,
    fault,
    receive_posted,
    receive_completed,
    receive_polled,
    state,
    fpdu,
    stream,  // An MPA frame, or the end of a TCP connection.
    pause,   // A stall, during which `bytes` pause frames came for the priorities in `code`.
  };

  static constexpr uint32_t lost = 1 << 0;
  static constexpr uint32_t resent = 1 << 1;
  static constexpr uint32_t inferred = 1 << 2;
  // The step is a later operation's response, which acknowledges this operation too.
  static constexpr uint32_t shared = 1 << 3;
  static constexpr uint32_t checked = 1 << 4;  // The trace shows the key check and the DMA.
  static constexpr uint32_t congested = 1 << 5;
  static constexpr uint32_t truncated = 1 << 6;  // Its headers were not all captured.
  static constexpr uint32_t by_reference = 1 << 7;
  static constexpr uint32_t never_arrives = 1 << 8;  // An injected fault dropped it.
  static constexpr uint32_t unconfirmed = 1 << 14;   // Nothing shows whether it arrived.
  static constexpr uint32_t altered =
      1 << 15;  // Its ICRC is wrong in the capture, but it was delivered.
  static constexpr uint32_t after_failure = 1 << 16;  // It is dropped because the QP has failed.
  // The remaining flags apply to iWARP.
  static constexpr uint32_t opens = 1 << 9;        // It is the first FPDU of its message.
  static constexpr uint32_t after_gap = 1 << 10;   // The bytes before it were not read.
  static constexpr uint32_t terminated = 1 << 11;  // A Terminate refers to it.
  static constexpr uint32_t guessed = 1 << 12;     // A Terminate whose quote fits several FPDUs.
  static constexpr uint32_t peer_to_peer = 1 << 13;

  Timestamp time = 0;
  Timestamp arrived = unknown_time;
  uint64_t psn = 0;  // Widened to 64 bits. For an FPDU, its position in the stream.
  // Depending on `kind`: a packet's PSN count, the unread bytes before an FPDU, a timer's or a
  // stall's duration, a receive's wr_id, or an index into Recording::texts.
  int64_t value = 1;
  uint32_t bytes = 0;
  uint32_t headers = 0;  // Their offset in Recording::headers, in words.
  uint32_t order = 0;    // The index in the capture, where times may be equal.
  uint32_t flags = 0;
  uint8_t header_bytes = 0;
  Kind kind = Kind::packet;
  Side side = Side::requester;  // The side that acts or sends.
  uint8_t code = 0;             // An opcode, a trace::Timer, a trace::StreamStep or a QP's state.
  protocol::Syndrome syndrome{};
  trace::Discard discard = trace::Discard::none;
  core::Failure failure = core::Failure::none;
  uint8_t capture_point = 0;  // The interface or the file that a packet was captured on.

  bool has(uint32_t flag) const { return (flags & flag) != 0; }
  const protocol::Opcode& opcode() const { return protocol::opcode_of(code); }
  bool is_on_wire() const { return kind == Kind::packet || kind == Kind::arrival; }
  bool is_request() const { return is_on_wire() && opcode().role == protocol::Role::request; }
  bool is_read_response() const {
    return is_on_wire() && opcode().role == protocol::Role::read_response;
  }
  bool is_cnp() const { return is_on_wire() && opcode().role == protocol::Role::congestion_notice; }
  bool is_nak() const {
    return is_on_wire() && opcode().role == protocol::Role::acknowledge &&
           syndrome.kind() != protocol::Syndrome::Kind::ack;
  }
  bool is_rnr_nak() const {
    return is_nak() && syndrome.kind() == protocol::Syndrome::Kind::rnr_nak;
  }
  bool is_fatal_nak() const { return is_nak() && !is_rnr_nak() && !is_sequence_nak(); }
  bool is_sequence_nak() const {
    return is_nak() && !is_rnr_nak() && syndrome.detail() == protocol::Syndrome::sequence_error;
  }

  const protocol::RdmapRow& rdmap() const { return protocol::row_of(protocol::Rdmap{code}); }
  bool is_terminate() const {
    return kind == Kind::fpdu && code == raw(protocol::Rdmap::terminate);
  }
  bool is(trace::StreamStep step) const { return kind == Kind::stream && code == raw(step); }
  bool is_mpa_frame() const { return kind == Kind::stream && code < raw(trace::StreamStep::close); }

  // Copies in what the receiver recorded about this packet.
  void merge_arrival(const Step& arrival);
};

// The first seven are those of urnic::Operation.
enum class Work : uint8_t {
  send,
  write,
  read,
  compare_swap,
  fetch_add,
  atomic_write,
  flush,
  bind,
  invalidate,
  connect,
  disconnect,
  resolve,
};

constexpr Work work_of(Operation operation) { return Work{raw(operation)}; }
constexpr bool is_request(Work work) { return raw(work) < operation_count; }
constexpr bool is_handshake(Work work) { return work >= Work::connect; }

enum class Status : uint8_t { unfinished, ok, failed, flushed };

struct Op {
  Work work = Work::send;
  Tag tag = Tag::none;
  Status status = Status::unfinished;
  core::Failure failure = core::Failure::none;
  uint8_t flags = 0;     // The flags of trace::PostedBody.
  bool partial = false;  // Its start or its end was not seen, so its length is a lower bound.
  bool is_open = false;  // Its last PSN is unknown, and later than those that it has.
  uint16_t reason = 0;   // Why a connection was rejected.
  uint32_t connection = 0;
  uint32_t length = 0;
  Key rkey{};
  uint32_t psns = 0;  // On iWARP, `first_psn` is the MSN and `psns` is 1 if there is one.
  uint64_t first_psn = 0;
  uint64_t address = 0;
  uint64_t wr_id = 0;
  Timestamp start = unknown_time;
  Timestamp end = unknown_time;
  // Only a traced requester's operations have these.
  Timestamp posted = unknown_time;
  Timestamp fetched = unknown_time;
  Timestamp completed = unknown_time;
  Timestamp polled = unknown_time;
  std::vector<Step> steps{};

  bool is_traced() const { return posted != unknown_time; }
  uint64_t end_psn() const { return first_psn + psns; }
  bool awaits_response() const {
    return is_request(work) && urnic::awaits_response(Operation{raw(work)});
  }
};

// An event that belongs to no single operation, or affects more than one.
struct Event {
  enum class Kind : uint8_t { state, explanation, fault, failure, packet };

  Timestamp time = 0;
  Kind kind = Kind::state;
  Endpoint where;
  std::string text;
};

struct Recording {
  bool from_captures = false;
  std::vector<Party> parties;
  std::vector<Connection> connections;
  std::deque<Op> ops;  // Sorted by sort_by_time(). Users count them from 1.
  std::vector<Event> events;
  std::vector<std::string> notes;  // Remarks on the input as a whole.
  std::string account;             // What became of each packet of the captures.
  std::vector<std::string> texts;
  std::vector<std::byte> headers;
  Timestamp origin = 0;
  Timestamp finish = 0;

  uint32_t add(const Connection& connection);
  // Returns the party for an address, and adds it on first use.
  uint32_t untraced_party(const Address& address);
  // The same for an end of native InfiniBand.
  uint32_t party_with_lid(uint16_t lid);
  int64_t store_text(std::string_view text);
  void store_headers(Step& step, ConstBytes bytes);
  ConstBytes headers_of(const Step& step) const;
  const Party& party_of(const Op& op, Side side) const;
  bool is_iwarp(const Op& op) const {
    return connections[op.connection].transport == Transport::iwarp;
  }

  // Sorts the operations and the events by time, and sets `origin` and `finish`.
  void sort_by_time();

 private:
  std::map<Address, uint32_t> untraced_;
  std::map<uint16_t, uint32_t> lids_;
};

}  // namespace urnic::view
