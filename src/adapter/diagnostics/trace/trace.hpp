// What the adapter calls to record its work. With tracing off, each call is one branch. A process
// records each device apart, and the adapter's lock guards them all.
#pragma once

#include <optional>

#include "adapter/diagnostics/trace/trace_file.hpp"
#include "base/path.hpp"
#include "base/settings.hpp"
#include "base/time.hpp"
#include "protocol/cm_message.hpp"

namespace urnic::trace {

namespace detail {

// Never destroyed: the program's threads may use the adapter while it exits.
inline std::array<File*, base::max_devices> files{};
inline File* file = nullptr;  // Of the device whose code is running.

void record(Kind kind, uint8_t detail, Qpn qp, ConstBytes body);
void record_packet(Kind kind, const Address& peer, ConstBytes packet);
void record_fpdu(Kind kind, Qpn qp, const Address& peer, ConstBytes whole, size_t kept);
void record_cm(Kind kind, const Address& peer, const protocol::CmMessage& message);
void record_fault(std::string_view kind, Qpn qp, const Address& peer, ConstBytes packet);
void record_explanation(std::string_view text, Qpn qp);

}  // namespace detail

inline bool on() { return __builtin_expect(static_cast<long>(detail::file != nullptr), 0) != 0; }

// Does nothing without --trace, or if the process records the device already. A trace that cannot
// be opened is reported, and the program goes on without it.
void start(const base::Settings& settings, const std::optional<Address>& ipv4,
           const std::optional<Address>& ipv6, GuardedCopy copy);
// What is recorded from now on is this device's.
inline void select(uint8_t device) {
  if (on() && detail::files[device] != nullptr) detail::file = detail::files[device];
}
// For a forked child, which must not write into its parent's chunk.
void forget();

template <typename Detail, typename Body>
void note(Kind kind, Detail detail, Qpn qp, const Body& body) {
  if (on()) detail::record(kind, static_cast<uint8_t>(detail), qp, bytes_of(Body(body)));
}

inline void qp_state(Qpn qp, unsigned state, Service service, const Path& path, Qpn peer,
                     uint32_t mtu) {
  note(Kind::qp_state, state, qp,
       QpBody{path.destination, peer, static_cast<uint16_t>(mtu), service,
              path.reach == Path::Reach::this_host});
}

// The requester's side. `position` is the request's place in the send queue.

inline void posted(Qpn qp, uint8_t work, const PostedBody& body) {
  note(Kind::posted, work, qp, body);
}

// The request has been taken from the queue, and its lkeys have passed.
inline void fetched(Qpn qp, uint64_t position) {
  note(Kind::fetched, 0, qp, ProgressBody{static_cast<uint32_t>(position)});
}

inline void completed(Qpn qp, uint64_t position, uint8_t failure) {
  note(Kind::completed, failure, qp, ProgressBody{static_cast<uint32_t>(position)});
}

inline void polled(Qpn qp, uint64_t wr_id, bool is_receive) {
  note(Kind::polled, is_receive, qp, WorkBody{wr_id});
}

inline void timer(Qpn qp, Timer what, Duration wait = {}) {
  note(Kind::timer, what, qp, TimerBody{wait.count()});
}

// The responder's side. These refer to the latest packet or piece received.

inline void receive_posted(Qpn qp, uint64_t wr_id) {
  note(Kind::receive_posted, 0, qp, WorkBody{wr_id});
}

// The keys have passed, and the DMA engine has moved the request's first `bytes`.
inline void accessed(Qpn qp, Operation operation, uint32_t bytes) {
  note(Kind::accessed, operation, qp, ProgressBody{0, bytes});
}

inline void receive_completed(Qpn qp, uint64_t wr_id, uint32_t failure) {
  note(Kind::receive_completed, failure, qp, WorkBody{wr_id});
}

// The wire. `packet` runs from the BTH to the ICRC, and only its headers are kept.

inline void packet_sent(const Address& to, ConstBytes packet) {
  if (on()) detail::record_packet(Kind::packet_sent, to, packet);
}

inline void packet_received(const Address& from, ConstBytes packet) {
  if (on()) detail::record_packet(Kind::packet_received, from, packet);
}

inline void discarded(Discard why) {
  if (on()) detail::record(Kind::discarded, raw(why), {}, {});
}

inline void cm_sent(const Address& to, const protocol::CmMessage& message) {
  if (on()) detail::record_cm(Kind::cm_sent, to, message);
}

inline void cm_received(const Address& from, const protocol::CmMessage& message) {
  if (on()) detail::record_cm(Kind::cm_received, from, message);
}

// An iWARP stream. `kept` is how much of an FPDU is headers.

inline void fpdu(Kind kind, Qpn qp, const Address& peer, ConstBytes whole, size_t kept) {
  if (on()) detail::record_fpdu(kind, qp, peer, whole, kept);
}

inline void stream(Kind kind, StreamStep step, Qpn qp, const StreamBody& body) {
  note(kind, step, qp, body);
}

// The direct path.

inline void piece_sent(Qpn qp, uint64_t position, uint64_t ring_position, uint32_t bytes,
                       bool by_reference) {
  note(Kind::piece_sent, by_reference, qp,
       PieceBody{static_cast<uint32_t>(position), bytes, static_cast<uint32_t>(ring_position)});
}

inline void piece_taken(Qpn qp, uint64_t ring_position) {
  note(Kind::piece_taken, 0, qp, ProgressBody{static_cast<uint32_t>(ring_position)});
}

inline void piece_answered(Qpn qp, uint8_t failure, size_t bytes) {
  note(Kind::piece_answered, failure, qp, ProgressBody{0, static_cast<uint32_t>(bytes)});
}

// The requester has checked the rkey and done the copy itself.
inline void copied(Qpn qp, uint64_t position, uint32_t bytes) {
  note(Kind::copied, 0, qp, ProgressBody{static_cast<uint32_t>(position), bytes});
}

// A fault of `kind`, as the plan names it, hit a packet on its way to or from `peer`.
inline void fault(std::string_view kind, const Address& peer, ConstBytes packet) {
  if (on()) detail::record_fault(kind, {}, peer, packet);
}

// A fault that hit a QP, or the whole device.
inline void fault(std::string_view kind, Qpn qp = {}) {
  if (on()) detail::record_fault(kind, qp, {}, {});
}

inline void explanation(std::string_view text, Qpn qp = {}) {
  if (on()) detail::record_explanation(text, qp);
}

}  // namespace urnic::trace
