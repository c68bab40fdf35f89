#include "simulator/reliable_flow.hpp"

#include "simulator/memory_model.hpp"

namespace urnic::sim {
namespace {

using enum Operation;

// Atomics crowd on a few words, so that a repeated one shows.
constexpr uint32_t busy_words = 4;
constexpr std::byte untouched{0xee};

}  // namespace

ReliableFlow::ReliableFlow(Rng& rng, FaultyNetwork& network, Qp& from, Qp& to)
    : rng_(rng),
      network_(network),
      from_(from),
      to_(to),
      target_(to.host, rng.bytes(rng.one_of({600U, 9000U, 9000U, 40000U}))),
      transient_key_(target_.register_again()),
      settled_(target_.bytes) {}

uint64_t ReliableFlow::faults() const {
  return network_.faults_on(from_.qp.number()) + network_.faults_on(to_.qp.number());
}

Request ReliableFlow::draw_request() {
  Request request{.operation = rng_.one_of({send, send, write, write, read, read, fetch_add,
                                            compare_swap, atomic_write})};
  request.rkey = rng_.hits(0.2) ? transient_key_ : target_.key;
  if (request.operation <= read) {
    request.length = rng_.hits(0.3) ? rng_.below(settled_.size()) : rng_.spread(settled_.size());
    if (rng_.hits(0.2)) request.length -= request.length % from_.qp.mtu();
    request.address = rng_.below(settled_.size() - request.length + 1);
  } else {
    request.length = sizeof(uint64_t);
    request.address = rng_.below(busy_words) * sizeof(uint64_t);
    request.operand = rng_.below(UINT32_MAX);
    std::memcpy(&request.compare, &settled_[request.address], sizeof request.compare);
  }
  if (request.operation <= write && rng_.hits(0.4)) {
    request.tag_kind = Tag::immediate;
    request.tag = rng_.below(UINT32_MAX);
  }
  return request;
}

// A READ that is asked for again may see later changes, so a correct program fences those.
bool ReliableFlow::needs_fence(const Request& request) const {
  return changes_target(request) &&
         std::any_of(jobs_.begin() + static_cast<long>(ended_), jobs_.end(), [&](const Job& job) {
           return job.request.operation == read && overlap(job.request, request);
         });
}

void ReliableFlow::post(bool promptly) {
  if (is_abandoned_ || jobs_.size() - ended_ >= Qp::depth / 2) return;
  // Only a signalled request shows that the unsignalled ones before it are over.
  for (uint32_t left = rng_.spread(12) + 1; left > 0; --left) {
    const Request request = draw_request();
    const bool fenced = needs_fence(request) || rng_.hits(0.05);
    Job& job = jobs_.emplace_back(from_.host, rng_.bytes(request.length));
    job.request = request;
    job.signalled = left == 1 || rng_.hits(0.6);
    job.posted_at = from_.host.world.now;
    job.faults_when_posted = faults();
    if (request.operation == send || request.tag_kind == Tag::immediate) {
      receivers_.push_back(jobs_.size() - 1);
      if (promptly || rng_.hits(0.7)) {
        post_receive();
      } else {
        to_.host.world.after(rng_.up_to(5ms), [this, generation = generation_] {
          if (generation == generation_) post_receive();
        });
      }
    }
    from_.post(jobs_.size() - 1, request, job.local,
               {job.signalled, fenced, rng_.below(request.length + 1)});
  }
}

void ReliableFlow::post_receive() {
  if (to_.qp.state() == IBV_QPS_RESET) return;
  const uint32_t length = jobs_[receivers_[receives_.size()]].request.length;
  receives_.emplace_back(to_.host, std::vector(length + 8, untouched));
  to_.post_receive(receives_.size() - 1, receives_.back());
}

void ReliableFlow::deregister_something() {
  if (rng_.hits(0.5)) {
    to_.host.keys.remove(std::exchange(transient_key_, target_.register_again()));
    gave_responder_cause_ = true;
  } else if (ended_ < jobs_.size()) {
    Job& job = jobs_[ended_ + rng_.below(jobs_.size() - ended_)];
    if (std::exchange(job.lkey_is_gone, true)) return;
    from_.host.keys.remove(job.local.key);
    job.bytes_at_release = job.local.bytes;
  }
}

void ReliableFlow::observe(bool may_be_flushed) {
  if (to_.receive_cq.empty() && from_.send_cq.empty()) return;
  while (!to_.receive_cq.empty()) on_receive(to_.receive_cq.pop().wc);
  while (!from_.send_cq.empty()) on_completion(from_.send_cq.pop().wc, may_be_flushed);
  check_memory();
}

void ReliableFlow::on_receive(const ibv_wc& wc) {
  expect(wc.wr_id == receives_ended_++, "receive {} completed out of turn", wc.wr_id);
  if (wc.status != IBV_WC_SUCCESS) {
    return expect(to_.qp.state() == IBV_QPS_ERR &&
                      (wc.status == IBV_WC_WR_FLUSH_ERR || gave_responder_cause_),
                  "receive {} failed with status {}", wc.wr_id, raw(wc.status));
  }
  expect(wc.wr_id == received_++, "receive {} succeeded after one had failed", wc.wr_id);
  const Job& job = jobs_[receivers_[wc.wr_id]];
  const bool has_tag = job.request.tag_kind == Tag::immediate;
  expect(wc.byte_len == job.request.length && ((wc.wc_flags & IBV_WC_WITH_IMM) != 0) == has_tag &&
             (!has_tag || ntohl(wc.imm_data) == job.request.tag),
         "receive {} does not describe request {}", wc.wr_id, receivers_[wc.wr_id]);

  std::vector expected(job.request.length + 8, untouched);
  if (job.request.operation == send) copy_bytes(expected.data(), job.local.bytes);
  expect(same(receives_[wc.wr_id].bytes, expected), "receive {} holds wrong bytes", wc.wr_id);
}

void ReliableFlow::on_completion(const ibv_wc& wc, bool may_be_flushed) {
  expect(!is_abandoned_ && wc.wr_id >= ended_ && wc.wr_id < jobs_.size(),
         "request {} completed once too often", wc.wr_id);
  for (; ended_ < wc.wr_id; ++ended_) {
    expect(!jobs_[ended_].signalled && !has_failed_, "request {} has no completion", ended_);
    settle(jobs_[ended_]);
  }
  Job& job = jobs_[ended_++];
  if (wc.status == IBV_WC_SUCCESS) {
    expect(job.signalled && !has_failed_, "request {} should have had no success", wc.wr_id);
    return settle(job);
  }
  expect(std::exchange(has_failed_, true) ? wc.status == IBV_WC_WR_FLUSH_ERR
                                          : is_excused(job, wc.status, may_be_flushed),
         "request {} had no cause to end with status {}", wc.wr_id, raw(wc.status));
  if (!job.bytes_at_release) job.bytes_at_release = job.local.bytes;
}

void ReliableFlow::settle(Job& job) {
  const Request& request = job.request;
  if (request.operation == read || is_atomic(request.operation)) {
    expect(same(job.local.bytes, ConstBytes(settled_).subspan(request.address, request.length)),
           "request {} fetched wrong bytes", succeeded_);
  }
  apply(request, job.local.bytes, settled_);
  ++succeeded_;
  ++successes_;
}

bool ReliableFlow::is_excused(const Job& job, ibv_wc_status status, bool may_be_flushed) const {
  const ibv_qp_attr& values = from_.qp.attributes();
  switch (status) {
    case IBV_WC_WR_FLUSH_ERR: return may_be_flushed;
    case IBV_WC_LOC_PROT_ERR: return job.lkey_is_gone;
    case IBV_WC_REM_ACCESS_ERR:
      return job.request.rkey != target_.key && job.request.rkey != transient_key_;
    case IBV_WC_RNR_RETRY_EXC_ERR:
      return values.rnr_retry != 7 && std::ranges::count(receivers_, succeeded_) == 1;
    case IBV_WC_RETRY_EXC_ERR: {
      const unsigned tries = values.retry_cnt + 1U;
      return from_.host.world.now - job.posted_at >= tries * timeout_of_exponent(values.timeout) &&
             (to_.qp.state() != IBV_QPS_RTS || faults() - job.faults_when_posted >= tries);
    }
    default: return false;
  }
}

void ReliableFlow::check_memory() const {
  // The receives that have completed bound the prefix from both sides.
  const size_t least = std::max(succeeded_, received_ == 0 ? 0 : receivers_[received_ - 1] + 1);
  const size_t most = received_ < receivers_.size() ? receivers_[received_] : jobs_.size();
  std::vector<std::byte> memory = settled_;
  for (size_t done = succeeded_; done <= most; ++done) {
    if (done >= least && same(target_.bytes, memory)) return;
    if (done == jobs_.size()) break;
    const Job& next = jobs_[done];
    if (done >= least && is_partly_written(target_.bytes, memory, next.request, next.local.bytes)) {
      return;
    }
    apply(next.request, next.local.bytes, memory);
  }
  expect(false, "the responder's state follows from no first {} to {} requests", least, most);
}

void ReliableFlow::restart() {
  expect(is_done(), "request {} was not flushed", ended_);
  expect(to_.qp.state() == IBV_QPS_RESET || receives_ended_ == receives_.size(),
         "receive {} was not flushed", receives_ended_);
  check_memory();
  for (const Job& job : jobs_) {
    expect(!job.bytes_at_release || same(*job.bytes_at_release, job.local.bytes),
           "a buffer changed after it was given back");
  }
  settled_ = target_.bytes;
  jobs_.clear();
  receives_.clear();
  receivers_.clear();
  succeeded_ = ended_ = receives_ended_ = received_ = 0;
  has_failed_ = gave_responder_cause_ = is_abandoned_ = false;
  ++generation_;
}

}  // namespace urnic::sim
