// Programs that connect, accept, reject, disconnect and abandon connections. Each gets each event
// at most once, none that its peer did not cause, and in the end the one that closes the
// connection.
#include "simulator/activity.hpp"

namespace urnic::sim {
namespace {

using cm::IbEvent;
using cm::Message;
using State = cm::IbConnection::State;

class CmProgram final : public cm::Observer {
 public:
  CmProgram(World& world, Rng& rng, bool is_reliable)
      : world_(world), rng_(rng), is_reliable_(is_reliable) {}

  void take(cm::IbConnection& connection) {
    expect(!was_involved_, "a listener was asked twice for one connection");
    was_involved_ = true;
    connection_ = &connection;
    connection.observe(*this);
    abandons_ = !is_reliable_ && rng_.hits(0.15);
    if (abandons_) soon([this] { leave(); });
  }

  void answer() {
    soon([this] {
      if (connection_->state() != State::req_received) return;
      has_agreed_ = is_reliable_ || rng_.hits(0.8);
      if (has_agreed_) return connection_->accept({.kind = Message::Kind::rep});
      connection_->reject(Message::rejected_by_program, {});
      leave();
    });
  }

  bool is_done() const { return connection_ == nullptr; }
  bool was_established() const { return events_seen_.contains(IbEvent::established); }

  CmProgram* peer = nullptr;

 private:
  void soon(std::function<void()> step) {
    world_.after(rng_.up_to(300ms), [this, step = std::move(step)] {
      if (connection_ != nullptr) step();
    });
  }

  void leave() {
    has_ended_it_ = true;
    std::exchange(connection_, nullptr)->release();
  }

  void disconnect() {
    has_ended_it_ = true;
    connection_->disconnect();
  }

  void on_ib_event(IbEvent event, const Message& /*message*/) override {
    expect(events_seen_.insert(event).second, "a program got event {} twice", raw(event));
    switch (event) {
      case IbEvent::replied:
        expect(peer->has_agreed_, "a reply came that no program gave");
        return soon([this] {
          if (connection_->state() != State::rep_received) return;
          has_agreed_ = true;
          connection_->establish();
          // The rejection of a peer that abandons the connection is sent once, and may be lost.
          if (!waits_for_peer_ || peer->abandons_) soon([this] { disconnect(); });
        });
      case IbEvent::established:
        expect(peer->has_agreed_, "a connection is up that its requester never confirmed");
        if (peer->waits_for_peer_ || rng_.hits(0.5)) soon([this] { disconnect(); });
        return;
      case IbEvent::rejected:
        expect(peer->has_ended_it_, "a rejection came that no program gave");
        return soon([this] { leave(); });
      case IbEvent::disconnected:
        expect(has_ended_it_ || peer->has_ended_it_, "a connection ended by itself");
        return soon([this] {
          disconnect();
          leave();
        });
      case IbEvent::time_wait_over: return;
      default:
        expect(false, "a program gave up waiting, though the network had long been reliable");
    }
  }

  World& world_;
  Rng& rng_;
  bool is_reliable_;
  bool waits_for_peer_ = rng_.hits(0.5);  // Lets the peer disconnect first.
  cm::IbConnection* connection_ = nullptr;
  std::set<IbEvent> events_seen_;
  bool was_involved_ = false;
  bool abandons_ = false;
  bool has_agreed_ = false;
  bool has_ended_it_ = false;
};

class Handshakes final : public Activity, cm::Listener {
 public:
  explicit Handshakes(const Setting& setting) : setting_(setting) {
    setting.second.manager.listen(*this);
  }

  void act() override {
    if (callers_.size() < 6) start(false);
  }

  bool observe() override {
    return std::ranges::all_of(callers_, &CmProgram::is_done) &&
           std::ranges::all_of(callees_, &CmProgram::is_done) &&
           setting_.first.manager.size() + setting_.second.manager.size() == 0;
  }

  void begin_last_round() override { start(true); }

  void check_last_round() override {
    expect(callees_.back().was_established(), "no connection came up on a reliable network");
  }

  uint64_t successes() const override {
    return static_cast<uint64_t>(std::ranges::count_if(callees_, &CmProgram::was_established));
  }

 private:
  void start(bool must_succeed) {
    Message request{.kind = Message::Kind::req, .service_id = callers_.size()};
    CmProgram& caller = callers_.emplace_back(setting_.first.world, setting_.rng, must_succeed);
    caller.peer = &callees_.emplace_back(setting_.first.world, setting_.rng, must_succeed);
    caller.peer->peer = &caller;
    caller.take(setting_.first.manager.connect(setting_.second.address, request, caller));
  }

  Verdict consider(const Message& /*request*/) override { return Verdict::wanted; }

  void on_request(cm::IbConnection& connection, const Message& request) override {
    CmProgram& callee = callees_.at(request.service_id);
    callee.take(connection);
    callee.answer();
  }

  Setting setting_;
  std::deque<CmProgram> callers_;
  std::deque<CmProgram> callees_;
};

}  // namespace

std::unique_ptr<Activity> handshakes(const Setting& setting) {
  return std::make_unique<Handshakes>(setting);
}

}  // namespace urnic::sim
