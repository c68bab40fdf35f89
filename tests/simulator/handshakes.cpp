// Programs that connect, accept, reject, disconnect and walk away. Each hears each thing at most
// once, nothing that its peer did not do, and in the end that the connection is over.
#include "simulator/activity.hpp"

namespace urnic::sim {
namespace {

using cm::IbEvent;
using cm::Message;
using State = cm::IbConnection::State;

class Party final : public cm::Observer {
 public:
  Party(World& world, Rng& rng, bool is_reliable)
      : world_(world), rng_(rng), is_reliable_(is_reliable) {}

  void take(cm::IbConnection& connection) {
    expect(!was_involved_, "a listener was asked twice for one connection");
    was_involved_ = true;
    connection_ = &connection;
    connection.observe(*this);
    walks_away_ = !is_reliable_ && rng_.hits(0.15);
    if (walks_away_) soon([this] { leave(); });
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
  bool was_established() const { return heard_.contains(News::established); }

  Party* peer = nullptr;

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

  void hang_up() {
    has_ended_it_ = true;
    connection_->disconnect();
  }

  void on_ib_event(News news, const Message& /*message*/) override {
    expect(heard_.insert(news).second, "a program heard news {} twice", raw(news));
    switch (news) {
      case News::replied:
        expect(peer->has_agreed_, "a reply came that no program gave");
        return soon([this] {
          if (connection_->state() != State::rep_received) return;
          has_agreed_ = true;
          connection_->establish();
          // The rejection of a peer that walks away is sent once, and may be lost.
          if (!waits_for_peer_ || peer->walks_away_) soon([this] { hang_up(); });
        });
      case News::established:
        expect(peer->has_agreed_, "a connection is up that its requester never confirmed");
        if (peer->waits_for_peer_ || rng_.hits(0.5)) soon([this] { hang_up(); });
        return;
      case News::rejected:
        expect(peer->has_ended_it_, "a rejection came that no program gave");
        return soon([this] { leave(); });
      case News::disconnected:
        expect(has_ended_it_ || peer->has_ended_it_, "a connection ended by itself");
        return soon([this] {
          hang_up();
          leave();
        });
      case News::time_wait_over: return;
      default: expect(false, "a program gave up waiting, though the network had long been calm");
    }
  }

  World& world_;
  Rng& rng_;
  bool is_reliable_;
  bool waits_for_peer_ = rng_.hits(0.5);  // To hang up first.
  cm::IbConnection* connection_ = nullptr;
  std::set<News> heard_;
  bool was_involved_ = false;
  bool walks_away_ = false;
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
    return std::ranges::all_of(callers_, &Party::is_done) &&
           std::ranges::all_of(callees_, &Party::is_done) &&
           setting_.first.manager.size() + setting_.second.manager.size() == 0;
  }

  void begin_last_round() override { start(true); }

  void check_last_round() override {
    expect(callees_.back().was_established(), "no connection came up on a calm network");
  }

  uint64_t successes() const override {
    return static_cast<uint64_t>(std::ranges::count_if(callees_, &Party::was_established));
  }

 private:
  void start(bool must_succeed) {
    Message request{.kind = Message::Kind::req, .service_id = callers_.size()};
    Party& caller = callers_.emplace_back(setting_.first.world, setting_.rng, must_succeed);
    caller.peer = &callees_.emplace_back(setting_.first.world, setting_.rng, must_succeed);
    caller.peer->peer = &caller;
    caller.take(setting_.first.manager.connect(setting_.second.address, request, caller));
  }

  Verdict consider(const Message& /*request*/) override { return Verdict::wanted; }

  void on_request(cm::IbConnection& connection, const Message& request) override {
    Party& callee = callees_.at(request.service_id);
    callee.take(connection);
    callee.answer();
  }

  Setting setting_;
  std::deque<Party> callers_;
  std::deque<Party> callees_;
};

}  // namespace

std::unique_ptr<Activity> handshakes(const Setting& setting) {
  return std::make_unique<Handshakes>(setting);
}

}  // namespace urnic::sim
