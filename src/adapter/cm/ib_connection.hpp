// One connection's state machine: REQ, REP, RTU, DREQ and DREP, their retries, and the replies to
// duplicates. It does no I/O and knows nothing of QPs.
#pragma once

#include "base/scheduler.hpp"
#include "protocol/cm_message.hpp"

namespace urnic::cm {

using Message = protocol::CmMessage;

// The MAD to send if a connection's owner exits now. The kind is `none` if there is none.
struct ExitMessage {
  Address peer;
  uint64_t guid;
  uint32_t local_id;
  uint32_t remote_id;
  Qpn remote_qpn;
  Message::Kind kind;
  Message::Subject subject;
  uint16_t reason;

  Message message() const;
};

class MadSender {
 public:
  virtual void send(const Address& to, const Message& message) = 0;
  // Replaces what is to be sent for this connection if the process dies.
  virtual void set_exit_message(uint32_t local_id, const ExitMessage& exit_message) = 0;

 protected:
  ~MadSender() = default;
};

enum class IbEvent : uint8_t {
  replied,
  established,
  rejected,
  unreachable,
  disconnected,
  disconnect_timed_out,
  time_wait_over
};

class Observer {
 public:
  // `message` is the MAD that caused the event, or else empty.
  virtual void on_ib_event(IbEvent event, const Message& message) = 0;

 protected:
  ~Observer() = default;
};

// The reply, if any, to a MAD that matches no connection or listener.
std::optional<Message> reply_to_unmatched(const Message& message);

class IbConnection {
 public:
  enum class State : uint8_t {
    req_sent,
    req_received,
    rep_sent,
    rep_received,
    established,
    dreq_sent,
    dreq_received,
    time_wait,
    over,
  };

  // `first` is a REQ or a SIDR REQ: ours to send if `active`, and otherwise the peer's.
  // `on_expired` may destroy the connection.
  IbConnection(base::Scheduler& scheduler, MadSender& mad_sender, const Address& peer,
               uint32_t local_id, const Message& first, bool active,
               std::function<void()> on_expired);

  State state() const { return state_; }
  const Address& peer() const { return peer_; }
  uint32_t remote_id() const { return remote_id_; }
  void observe(Observer& observer) { observer_ = &observer; }

  // Each throws EINVAL in a state that does not allow it.
  void require_acceptable() const { require(state_ == State::req_received, "accept"); }
  void accept(const Message& reply);
  void reject(uint16_t reason, ConstBytes private_data);
  // The active side sends the RTU. The passive side stops waiting for it.
  void establish();
  void disconnect();

  // Ends the connection with a DREQ, a DREP or a REJ. It stays in time-wait to answer duplicates.
  void release();

  void receive(const Message& message);

 private:
  Message compose(Message::Kind kind) const;
  void send(Message message);
  void send_until_answered(const Message& message, State state);
  void enter(State state);
  void notify(IbEvent event, const Message& message = {}) const;
  ExitMessage exit_message() const;
  void require(bool allowed, std::string_view action) const;

  void on_duplicate(Message::Subject subject);
  void on_rep(const Message& message);
  void on_rej(const Message& message);
  void on_dreq(const Message& message);
  void on_timer();

  base::Scheduler& scheduler_;
  MadSender& mad_sender_;
  Observer* observer_ = nullptr;
  std::function<void()> on_expired_;
  Address peer_;
  uint32_t local_id_;
  uint32_t remote_id_ = 0;
  uint64_t transaction_;
  Qpn remote_qpn_{};
  bool is_datagram_;
  bool was_established_ = false;
  State state_ = State::req_received;
  Message last_sent_;
  base::Timer timer_;
  Duration retry_delay_{};
  Time retries_end_at_ = never;
};

}  // namespace urnic::cm
