#include "adapter/core/post_gatherer.hpp"

#include <utility>

namespace urnic::core {
namespace {

// The first two posts of a burst are sent at once: they are often a WRITE and the SEND that
// follows.
constexpr unsigned prompt_posts = 2;
constexpr unsigned stream_posts = 8;
// If a request waits this long, the program has stopped posting, and holding it back was wrong.
constexpr Duration max_gather_delay = 100us;

}  // namespace

bool PostGatherer::may_hold() {
  if (++posts_ <= prompt_posts && !is_streaming_) return false;
  if (!gathers_) gathers_ = backoff_.should_try();
  if (!*gathers_) return false;
  // Reading the clock would add half to the cost of a short post, so only the 1st, 2nd, 4th and
  // so on do.
  const unsigned earlier = posts_waiting_++;
  if ((earlier & posts_waiting_) != 0) return true;

  const Time now = clock_.now();
  waiting_since_ = std::min(waiting_since_, now);
  const Duration waited = now - waiting_since_;
  if (waited > max_gather_delay) end_burst();
  return waited <= gather_time;
}

void PostGatherer::end_burst() {
  is_streaming_ = std::exchange(posts_, 0) >= stream_posts;
  gathers_.reset();
  if (waiting_since_ == never) return;
  if (clock_.now() - waiting_since_ > max_gather_delay) {
    backoff_.on_failure();
    is_streaming_ = false;
  } else {
    backoff_.on_success();
  }
  on_sent();
}

}  // namespace urnic::core
