// QPs that get no answer must not keep the window from the others. So when nothing has arrived for
// a while, one waiting QP sends beyond it. If that probe is answered, whatever was sent before it
// has left the socket too.
#include "adapter/transport/roce/engine/peer_window.hpp"

#include <cassert>

namespace urnic::roce {
namespace {

constexpr Duration stall_time = 5ms;

}  // namespace

PeerWindow::PeerWindow(base::Scheduler& scheduler, size_t limit_bytes)
    : limit_bytes_(limit_bytes),
      turns_(scheduler, [this] { give_turns(); }),
      stall_timer_(scheduler, [this] { probe(); }) {}

void PeerWindow::give_turn(bool is_probe) {
  Share& share = *waiting_.front();
  share.unqueued_.splice(share.unqueued_.end(), waiting_, share.place_);
  share.has_turn_ = true;
  share.is_probe_ = is_probe;
  share.send_();
  share.has_turn_ = false;
}

void PeerWindow::give_turns() {
  while (!waiting_.empty() && has_room()) give_turn(false);
  waiting_.empty() ? stall_timer_.stop() : stall_timer_.start(stall_time);
}

void PeerWindow::probe() {
  if (!waiting_.empty()) give_turn(true);
  give_turns();
}

void PeerWindow::Share::release(size_t bytes) {
  assert(bytes <= bytes_ && bytes_ <= window_->bytes_);
  bytes_ -= bytes;
  window_->bytes_ -= bytes;
  if (!window_->waiting_.empty() && window_->has_room()) window_->turns_.schedule();
}

void PeerWindow::Share::on_acknowledged(uint64_t count, uint64_t in_flight) {
  if (std::exchange(is_probe_, false)) {
    ++window_->epoch_;
    window_->bytes_ = 0;
  }
  catch_up();
  release(count >= in_flight ? bytes_ : bytes_ * count / in_flight);
}

void PeerWindow::Share::cancel() {
  if (is_waiting()) unqueued_.splice(unqueued_.end(), window_->waiting_, place_);
  is_probe_ = false;
  catch_up();
  release(bytes_);
}

void PeerWindow::Share::wait() {
  if (is_waiting()) return;
  window_->waiting_.splice(window_->waiting_.end(), unqueued_);
  if (!window_->stall_timer_.running()) window_->stall_timer_.start(stall_time);
}

}  // namespace urnic::roce
