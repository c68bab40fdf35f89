#include "simulator/direct/flow.hpp"

#include "adapter/transport/direct/engine/short_path.hpp"
#include "adapter/transport/path_selector.hpp"
#include "simulator/memory_model.hpp"

namespace urnic::sim {
namespace {

using enum Operation;

constexpr core::Domain domain{1};
constexpr uint32_t depth = 1024;
constexpr std::byte poison{0xdd};

bool is_poison(ConstBytes bytes) {
  return bytes.empty() ||
         (bytes.front() == poison && same(bytes.subspan(1), bytes.first(bytes.size() - 1)));
}

// Without cross-memory attach, a READ that is longer than the arena fills the response ring.
uint32_t draw_target_bytes(Fabric& fabric) {
  if (fabric.forbids_attach && fabric.rng.hits(0.4)) return 800'000;
  return fabric.rng.one_of({200U, 200U, 200U, 5000U, 5000U, 70'000U, 300'000U});
}

}  // namespace

Flow::End::End(Process& process, Waiting waiting)
    : process(process),
      waiting(waiting),
      cq(process.scheduler, *this, depth, false),
      qp(process.nic, *this,
         {.domain = domain,
          .send_cq = &cq,
          .receive_cq = &cq,
          .capacity = {depth, depth, 2, 1, 0}}),
      channel(static_cast<uint16_t>(process.event_counts.size())),
      event_count(process.event_counts.emplace_back()),
      offerer(
          process.scheduler, process.state.event_offers[channel], channel,
          [this] { ++event_count; }, process.fabric.rng.one_of({0U, 0U, 2U})) {
  cq.event_offer = channel;
  process.attach_transport(qp);
}

void Flow::End::notify() {
  ++events;
  if (!offerer.on_notify(std::exchange(count_was_read, false))) ++event_count;
}

void Flow::End::take_event() {
  if (events == 0) {
    count_was_read = true;
    process.drain();
    if (events == 0 && offerer.is_taken()) cq.notify();
    count_was_read = false;
    process.finish_call();
  }
  events -= std::min(events, 1U);
}

Flow::Flow(Fabric& fabric, Process& from, Process& to, bool may_fail)
    : fabric_(fabric),
      rng_(fabric.rng),
      sender_(from, static_cast<Waiting>(rng_.below(3))),
      receiver_(to, static_cast<Waiting>(rng_.below(4))),
      longest_pause_(rng_.one_of<Duration>({1us, 100us, 100us, 3ms})),
      target_(rng_.bytes(draw_target_bytes(fabric))) {
  // An infinite timeout keeps a retransmission from hiding a lost wake-up.
  attributes_.timeout = may_fail ? 10 : 0;
  attributes_.min_rnr_timer = rng_.one_of<uint8_t>({8, 12});
  rkey_ = Key{register_buffer(receiver_, target_).lkey};
  if (rng_.hits(0.4)) {
    const uint64_t edge = rng_.one_of({0U, 0U, 64U});
    const uint64_t start = address_of(target_.data());
    to.state.backings[core::row_index(rkey_)].publish(
        {.bytes = {start + edge, start + target_.size() - edge}});
  }
  std::vector<std::byte> model = target_;
  for (uint32_t rounds = 1 + rng_.below(target_.size() > 5000 ? 4 : 12); rounds > 0; --rounds)
    plan_round(model);

  fabric.machine.spawn(from.threads, [this] { run_sender(); });
  fabric.machine.spawn(to.threads, [this] { run_receiver(); });
  if (!may_fail || rng_.hits(0.3)) return;
  withdrawal_ = static_cast<Withdrawal>(1 + rng_.below(4));
  fabric.machine.spawn((withdrawal_ == Withdrawal::requester_qp ? from : to).threads,
                       [this] { withdraw(); });
}

Request Flow::draw_request(ConstBytes target) {
  Request request{.operation = rng_.one_of({send, send, write, write, write, read, read, fetch_add,
                                            compare_swap, atomic_write}),
                  .rkey = rkey_};
  if (request.operation <= read) {
    request.length = rng_.hits(0.6) ? rng_.below(target.size()) : rng_.spread(target.size());
    request.address = rng_.below(target.size() - request.length + 1);
  } else {
    request.length = sizeof(uint64_t);
    request.address = rng_.below(4) * sizeof(uint64_t) + rng_.one_of({0U, 64U});
    request.operand = rng_.below(UINT32_MAX);
    std::memcpy(&request.compare, &target[request.address], sizeof request.compare);
  }
  if (request.operation <= write && rng_.hits(0.2)) request.tag_kind = Tag::immediate;
  return request;
}

void Flow::plan_round(std::vector<std::byte>& target) {
  const size_t first = jobs_.size();
  const bool fills_ring = target.size() <= 5000 && first < 100 && rng_.hits(0.02);
  for (uint32_t left = fills_ring ? 300 : rng_.one_of({1U, 1U, 1U, 2U, 3U, 6U}); left > 0; --left) {
    const Request request = draw_request(target);
    Job job{request, rng_.bytes(request.length)};
    const auto before = ConstBytes(target).subspan(request.address, request.length);
    job.expected =
        carries_payload(request.operation) ? job.local : std::vector(before.begin(), before.end());
    // On the wire a READ may be repeated, so a correct program fences later changes to its range.
    job.fenced =
        rng_.hits(0.05) ||
        std::any_of(jobs_.begin() + static_cast<long>(first), jobs_.end(), [&](const Job& earlier) {
          return fabric_.wire_only && earlier.request.operation == read &&
                 overlap(earlier.request, request);
        });
    job.ends_round = left == 1;
    job.signalled = job.ends_round || rng_.hits(0.5);
    apply(request, job.local, target);
    if (core::consumes_receive(request)) {
      job.received.resize(request.operation == send ? request.length : 0);
      receive_jobs_.push_back(jobs_.size());
    }
    jobs_.push_back(std::move(job));
  }
  target_after_round_.push_back(target);
}

// Requests address a buffer from 0.
ibv_sge Flow::register_buffer(End& end, Bytes buffer) const {
  const Key key = end.process.keys.add_region(
      {domain, attributes_.qp_access_flags, 0, buffer.size(), address_of(buffer.data())});
  return {0, static_cast<uint32_t>(buffer.size()), raw(key)};
}

void Flow::pause(Duration longest) { fabric_.machine.sleep_for(rng_.up_to(longest)); }

void Flow::connect(End& end, const End& peer) {
  end.process.call([&] {
    end.process.drain();
    connect_qp(end.qp,
               {{Address::loopback(Family::ipv4), Path::Reach::this_host}, peer.qp.number()},
               attributes_);
    end.process.finish_call();
  });
  end.is_connected = true;
}

std::optional<ibv_wc> Flow::poll(End& end) {
  std::optional<ibv_wc> wc;
  const auto pop = [&] {
    if (!end.cq.empty()) wc = end.cq.pop().wc;
    return wc.has_value();
  };
  const bool is_done = end.process.call_short(*end.cq.shard(), [&] {
    runtime::ShardPoller& poller = end.process.poller_of(end.cq);
    if (poller.finds_nothing(end.cq)) return true;
    if (!poller.poll_short(end.cq)) return false;
    poller.note_result(pop());
    return true;
  });
  if (is_done) return wc;
  end.process.call([&] {
    end.process.poll(end.cq);
    end.process.note_poll(end.cq, pop());
  });
  return wc;
}

std::optional<ibv_wc> Flow::await_cqe(End& end, const std::function<bool()>& gives_up) {
  const unsigned polls = end.waiting == Waiting::polls_then_sleeps ? rng_.below(8) : 0;
  for (unsigned tries = 0; !gives_up(); ++tries) {
    const bool sleeps = end.waiting != Waiting::polls && tries >= polls;
    if (sleeps) {
      end.process.call([&] {
        end.cq.arm(false);
        end.offerer.on_arm(end.cq);
        end.process.note_arming();
      });
    }
    if (const std::optional<ibv_wc> wc = poll(end)) return wc;
    if (sleeps) {
      fabric_.machine.sleep_until(never, [&] { return end.event_count != 0 || gives_up(); });
      for (; end.event_count != 0; end.process.call([&] { end.take_event(); })) --end.event_count;
    } else {
      pause(tries < 30 ? 20us : 4ms);
    }
  }
  return std::nullopt;
}

void Flow::run_sender() {
  connect(sender_, receiver_);
  // Only on the direct path, and with no timeout, may the sender start before its peer is ready.
  if (fabric_.wire_only || attributes_.timeout != 0) {
    fabric_.machine.sleep_until(
        never, [this] { return receiver_.is_connected || receiver_.process.is_dead(); });
  }
  while (posted_ < jobs_.size() && succeeded_ == posted_ && !fabric_.is_ending) {
    pause(longest_pause_);
    do {
      post(posted_++);
      if (rng_.hits(0.2)) pause(20us);
    } while (!jobs_[posted_ - 1].ends_round);
    while (const auto wc =
               await_cqe(sender_, [this] { return ended_ == posted_ || fabric_.is_ending; })) {
      if (!fabric_.is_ending) on_send_cqe(*wc);
    }
    expect(succeeded_ != posted_ || is_withdrawing_ || same(target_, target_after_round_.front()),
           "the target is wrong after request {}", posted_ - 1);
    target_after_round_.pop_front();
  }
  sender_.is_finished = true;
}

bool Flow::post_short(const core::ShortRequest& work) {
  using Posted = direct::Requester::Posted;
  core::QueuePair& qp = sender_.qp;
  bool needs_doorbell = false;
  const bool is_posted = sender_.process.call_short(qp.send_shard(), [&] {
    direct::Requester* requester = transport::PathSelector::of(qp).direct_requester();
    if (requester == nullptr || qp.short_opcodes() == 0) return false;
    const Posted posted = rng_.hits(0.1) ? Posted::must_queue : requester->post_short(work);
    if (posted != Posted::must_queue) return posted == Posted::done;
    if (!requester->is_ready() || !qp.sends().stage_short(work)) return false;
    qp.sends().commit_short();
    needs_doorbell = !requester->send_committed();
    return true;
  });
  if (!needs_doorbell) return is_posted;
  sender_.process.call([&] {
    qp.transport().ring_doorbell();
    sender_.process.finish_call();
  });
  return true;
}

void Flow::post(size_t index) {
  Job& job = jobs_[index];
  ibv_sge whole{};
  sender_.process.call([&] { whole = register_buffer(sender_, job.local); });
  const uint32_t cut = rng_.hits(0.7) ? 0 : rng_.below(whole.length + 1);
  const bool is_usual = cut == 0 && !job.fenced && job.request.operation <= read;
  const core::ShortRequest work{index,           job.request,   whole.addr,
                                Key{whole.lkey}, job.signalled, false};
  if (is_usual && post_short(work)) return;
  sender_.process.call([&] {
    core::SendQueue& sends = sender_.qp.sends();
    if (!is_usual || sender_.qp.short_opcodes() == 0 || !sends.stage_short(work)) {
      core::SendWqe& wqe = sends.stage(index);
      wqe.work = job.request;
      wqe.signalled = job.signalled;
      wqe.fenced = job.fenced;
      sends.attach(
          wqe,
          std::array{ibv_sge{0, cut, whole.lkey}, ibv_sge{cut, whole.length - cut, whole.lkey}},
          false);
      sends.keep_staged();
    }
    sends.commit();
    sender_.process.finish_call();
  });
}

void Flow::on_send_cqe(const ibv_wc& wc) {
  expect(wc.wr_id >= ended_ && wc.wr_id < posted_, "request {} completed twice", wc.wr_id);
  for (; ended_ <= wc.wr_id; ++ended_) {
    Job& job = jobs_[ended_];
    const bool is_its_cqe = ended_ == wc.wr_id;
    expect(is_its_cqe || !job.signalled, "request {} has no CQE", ended_);
    if (is_its_cqe && wc.status != IBV_WC_SUCCESS) {
      expect(is_withdrawing_ || receiver_.process.is_dead(),
             "request {} had no cause to end with status {}", ended_, raw(wc.status));
    } else {
      expect(succeeded_++ == ended_, "request {} succeeded after one had failed", ended_);
      expect(same(job.local, job.expected), "request {} fetched wrong bytes", ended_);
    }
    std::ranges::fill(job.local, poison);
    job.is_poisoned = true;
  }
}

void Flow::run_receiver() {
  connect(receiver_, sender_);
  const auto sender_is_gone = [this] {
    return sender_.is_finished || sender_.process.is_dead() || fabric_.is_ending;
  };
  // Connecting other QPs makes this thread, and not the progress thread, accept a new channel.
  for (uint32_t left = rng_.one_of({0U, 12U}); left > 0; --left) {
    pause(40us);
    receiver_.process.call([this] {
      receiver_.process.drain();
      receiver_.process.finish_call();
    });
  }
  for (size_t posted = 0; posted < receive_jobs_.size();) {
    if (rng_.hits(0.3)) pause(2ms);
    const size_t end = std::min<size_t>(receive_jobs_.size(), posted + rng_.one_of({1U, depth}));
    receiver_.process.call([&] {
      for (; posted < end; ++posted) {
        receiver_.qp.post_receive(
            posted, std::array{register_buffer(receiver_, jobs_[receive_jobs_[posted]].received)});
      }
    });
    if (receiver_.waiting == Waiting::passive) continue;
    while (const auto wc = await_cqe(receiver_, [&] {
             return received_ == posted || receiver_.qp.state() == IBV_QPS_ERR || sender_is_gone();
           })) {
      on_receive_cqe(*wc);
    }
  }
  fabric_.machine.sleep_until(never, sender_is_gone);
  while (const std::optional<ibv_wc> wc = poll(receiver_)) on_receive_cqe(*wc);
  const auto owed = std::ranges::lower_bound(receive_jobs_, succeeded_) - receive_jobs_.begin();
  expect(fabric_.is_ending || received_ >= static_cast<size_t>(owed),
         "a request succeeded, but receive {} did not", received_);
  receiver_.is_finished = true;
}

void Flow::on_receive_cqe(const ibv_wc& wc) {
  if (fabric_.is_ending) return;
  if (wc.status != IBV_WC_SUCCESS) {
    return expect(is_withdrawing_, "receive {} failed with status {}", wc.wr_id, raw(wc.status));
  }
  expect(wc.wr_id == received_++, "receive {} completed out of turn", wc.wr_id);
  const Job& job = jobs_[receive_jobs_[wc.wr_id]];
  expect(wc.byte_len == job.request.length &&
             (job.request.operation != send || same(job.received, job.expected)),
         "receive {} holds wrong bytes", wc.wr_id);
}

// Strikes while a request is under way, at a moment that the seed chooses.
void Flow::withdraw() {
  const size_t victim = rng_.below(jobs_.size());
  fabric_.machine.sleep_until(never, [&] {
    return (posted_ > victim && receiver_.is_connected) || sender_.is_finished || fabric_.is_ending;
  });
  if (fabric_.is_ending || !receiver_.is_connected) return;
  pause(rng_.one_of<Duration>({2us, 100us}));
  End& end = withdrawal_ == Withdrawal::requester_qp ? sender_ : receiver_;
  is_withdrawing_ = true;
  end.process.call([&] {
    if (withdrawal_ == Withdrawal::rkey) {
      end.process.keys.remove(rkey_);
    } else if (withdrawal_ == Withdrawal::rights) {
      end.qp.modify({}, IBV_QP_ACCESS_FLAGS, {});
    } else {
      end.qp.modify({.qp_state = IBV_QPS_ERR}, IBV_QP_STATE, {});
    }
    end.process.finish_call();
  });
  if (withdrawal_ == Withdrawal::requester_qp) return;
  std::ranges::fill(target_, poison);
  has_withdrawn_ = true;
}

bool Flow::is_done() const {
  return (sender_.is_finished || sender_.process.is_dead()) &&
         (receiver_.is_finished || receiver_.process.is_dead());
}

std::string Flow::describe() const {
  return base::format("QP {:#x} has {} of {} requests completed, and QP {:#x} has {} receives",
                      raw(sender_.qp.number()), ended_, posted_, raw(receiver_.qp.number()),
                      received_);
}

void Flow::check_memory() const {
  expect(!has_withdrawn_ || is_poison(target_), "the target was written after it was withdrawn");
  for (const Job& job : jobs_) {
    expect(!job.is_poisoned || is_poison(job.local), "a buffer was written after its CQE");
  }
}

}  // namespace urnic::sim
