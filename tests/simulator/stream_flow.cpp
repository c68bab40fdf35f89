#include "simulator/stream_flow.hpp"

#include "simulator/memory_model.hpp"

namespace urnic::sim {
namespace {

using enum Operation;

constexpr std::byte untouched{0xee};

}  // namespace

StreamFlow::StreamFlow(Rng& rng, Qp& from, Qp& to)
    : rng_(rng),
      from_(from),
      to_(to),
      target_(to.host, rng.bytes(rng.one_of({600U, 9000U, 90000U}))),
      transient_key_(target_.register_again()),
      at_first_(target_.bytes),
      at_last_(target_.bytes) {}

Request StreamFlow::draw_request() {
  const Operation operation =
      rng_.one_of({send, write, write, read, read, fetch_add, compare_swap});
  Request request{.operation = operation,
                  .length = is_atomic(operation) ? 8 : rng_.spread(at_last_.size()),
                  .rkey = rng_.hits(0.2) ? transient_key_ : target_.key,
                  .operand = rng_.below(UINT32_MAX)};
  request.address = is_atomic(operation) ? rng_.below(4) * sizeof(uint64_t)
                                         : rng_.below(at_last_.size() - request.length + 1);
  if (operation == compare_swap && rng_.hits(0.7)) {
    std::memcpy(&request.compare, &at_last_[request.address], sizeof request.compare);
  }
  if (operation == write && rng_.hits(0.4)) {
    request.tag_kind = Tag::immediate;
    request.tag = rng_.below(UINT32_MAX);
  }
  return request;
}

void StreamFlow::post() {
  if (from_.qp.state() < IBV_QPS_RTS || jobs_.size() - ended_ >= Qp::depth / 2 ||
      receives_.size() - receives_ended_ >= Qp::depth / 2) {
    return;
  }
  for (uint32_t left = rng_.spread(12) + 1; left > 0; --left) {
    Request request = draw_request();
    while (awaits_response(request.operation) && !from_.qp.may_send_read_or_atomic(0))
      request = draw_request();
    // A response is read when it is sent, and may show a later change.
    const bool fenced =
        changes_target(request) &&
        std::any_of(jobs_.begin() + static_cast<long>(ended_), jobs_.end(), [&](const Job& job) {
          return job.request.operation == read && overlap(job.request, request);
        });
    Job& job = jobs_.emplace_back(from_.host, rng_.bytes(request.length));
    job.request = request;
    job.signalled = left == 1 || rng_.hits(0.6);
    if (awaits_response(request.operation)) {
      copy_bytes(job.payload.data(), ConstBytes(at_last_).subspan(request.address, request.length));
    }
    apply(request, job.payload, at_last_);
    if (request.operation == send || request.tag_kind == Tag::immediate) {
      receivers_.push_back(jobs_.size() - 1);
      receives_.emplace_back(to_.host, std::vector(request.length + 8, untouched));
      to_.post_receive(receives_.size() - 1, receives_.back());
    }
    from_.post(jobs_.size() - 1, request, job.local,
               {job.signalled, fenced, rng_.below(request.length + 1)});
  }
}

void StreamFlow::deregister_something() {
  if (rng_.hits(0.5) || ended_ == jobs_.size()) {
    return to_.host.keys.remove(std::exchange(transient_key_, target_.register_again()));
  }
  Job& job = jobs_[ended_ + rng_.below(jobs_.size() - ended_)];
  if (!std::exchange(job.lkey_is_gone, true)) from_.host.keys.remove(job.local.key);
}

void StreamFlow::observe(bool is_excused) {
  while (!from_.send_cq.empty()) on_completion(from_.send_cq.pop().wc, is_excused);
  while (!to_.receive_cq.empty()) on_receive(to_.receive_cq.pop().wc, is_excused);
}

void StreamFlow::on_completion(const ibv_wc& wc, bool is_excused) {
  expect(wc.wr_id >= ended_ && wc.wr_id < jobs_.size(), "request {} ended twice", wc.wr_id);
  for (; ended_ <= wc.wr_id; ++ended_) {
    Job& job = jobs_[ended_];
    const bool is_named = ended_ == wc.wr_id;
    if (is_named && wc.status != IBV_WC_SUCCESS) {
      expect(std::exchange(has_failed_, true) ? wc.status == IBV_WC_WR_FLUSH_ERR : is_excused,
             "request {} had no cause to end with status {}", ended_, raw(wc.status));
    } else {
      expect(!has_failed_ && job.signalled == is_named, "request {} ended out of turn", ended_);
      ++successes_;
      if (awaits_response(job.request.operation)) {
        expect(same(job.local.bytes, job.payload), "request {} fetched wrong bytes", ended_);
        known_done_ = std::max(known_done_, ended_ + 1);
      }
    }
    // The buffer is the program's again.
    std::ranges::fill(job.local.bytes, untouched);
  }
}

void StreamFlow::on_receive(const ibv_wc& wc, bool is_excused) {
  expect(wc.wr_id == receives_ended_++, "receive {} completed out of turn", wc.wr_id);
  if (wc.status != IBV_WC_SUCCESS) return expect(is_excused, "receive {} failed", wc.wr_id);
  const Job& job = jobs_[receivers_[wc.wr_id]];
  std::vector expected(job.request.length + 8, untouched);
  if (job.request.operation == send) copy_bytes(expected.data(), job.payload);
  expect(wc.byte_len == job.request.length && ntohl(wc.imm_data) == job.request.tag &&
             same(receives_[wc.wr_id].bytes, expected),
         "receive {} is not request {}", wc.wr_id, receivers_[wc.wr_id]);
  known_done_ = std::max(known_done_, receivers_[wc.wr_id] + 1);
}

void StreamFlow::check_the_end(bool was_unharmed) const {
  expect(ended_ == jobs_.size(), "request {} never ended", ended_);
  expect(receives_ended_ == receives_.size(), "receive {} never ended", receives_ended_);
  for (const Job& job : jobs_) {
    expect(std::ranges::count(job.local.bytes, untouched) == std::ssize(job.local.bytes),
           "a buffer changed after it was given back");
  }
  if (was_unharmed) return expect(same(target_.bytes, at_last_), "the target holds wrong bytes");

  std::vector<std::byte> memory = at_first_;
  for (size_t done = 0; done < jobs_.size(); ++done) {
    const Job& next = jobs_[done];
    if (done >= known_done_ &&
        (same(target_.bytes, memory) ||
         is_partly_written(target_.bytes, memory, next.request, next.payload))) {
      return;
    }
    apply(next.request, next.payload, memory);
  }
  expect(same(target_.bytes, memory), "the target follows from no prefix of the requests");
}

}  // namespace urnic::sim
