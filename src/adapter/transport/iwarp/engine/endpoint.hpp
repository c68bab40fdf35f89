// A QP's end of an iWARP stream: checks each FPDU and hands it to the requester or the responder,
// lets the two take turns in sending, and ends the stream when either fails.
#pragma once

#include "adapter/transport/iwarp/engine/requester.hpp"
#include "adapter/transport/iwarp/engine/responder.hpp"

namespace urnic::iwarp {

class Endpoint final : public core::QpTransport, public ShortReader {
 public:
  explicit Endpoint(core::QueuePair& qp);

  // Which side sends the ready-to-receive message of peer-to-peer mode.
  enum class Ready : uint8_t { nobody, this_side, peer };

  // Comes before the QP leaves INIT. `on_stop` is called once, when the QP stops.
  void attach(Pipe& pipe, Ready ready, std::function<void()> on_stop);
  core::QueuePair& qp() const { return qp_; }
  // MPA lets the passive side send only after it has received an FPDU.
  void await_first_message() { blocks_sends_ = true; }

  void start_receiving() override {}
  void start_sending() override;
  void refresh() override {}
  void ring_doorbell() override;
  bool takes_short() const override {
    return is_running() && carries_requests_ && engines_->framer.pipe().has_short_path();
  }
  bool send_short() override;
  bool blocks_sends() const override { return blocks_sends_; }
  void on_first_request() override;
  void stop() override;

  // The callbacks of a Reader, passed on by the connection.
  size_t on_bytes(ConstBytes arrived);
  void on_room();
  void on_end(int error, bool in_mid_frame);

  std::optional<size_t> on_bytes_short(ConstBytes arrived) override;
  bool on_room_short() override { return run_short(Cause::other); }

 private:
  struct Engines {
    Engines(core::QueuePair& qp, Pipe& pipe, bool expects_ready_message)
        : framer(qp, pipe), requester(qp, framer), responder(qp, framer, expects_ready_message) {}

    Framer framer;
    Requester requester;
    Responder responder;
    Msns expected;
    bool responder_is_next = true;
  };

  bool is_running() const { return static_cast<bool>(on_stop_); }
  enum class Cause : bool { other, post };

  void run(Cause cause);
  bool run_short(Cause cause);
  void run_later();
  std::optional<size_t> take_front(ConstBytes arrived);
  bool send_next();
  void nudge();
  // These two return false on the short path, where the general path has to go on.
  bool take(ConstBytes whole);
  bool terminate_stream(protocol::TerminateCause cause, ConstBytes offender);
  void on_terminate(const protocol::Fpdu& terminate);

  core::QueuePair& qp_;
  std::optional<Engines> engines_;
  std::function<void()> on_stop_;
  bool carries_requests_ = false;  // False if the QP's WQEs take the direct path.
  bool blocks_sends_ = false;
  bool has_declined_ = false;
  base::Task task_;
  base::Task unblock_;
  base::Timer nudge_timer_;
  Duration nudge_delay_{};
};

}  // namespace urnic::iwarp
