// Limits the bytes that all of a transmitter's QPs have in flight to one process, whose one socket
// has to hold them. A QP that finds no room waits for its turn, and no timeout runs meanwhile.
#pragma once

#include <list>
#include <memory>
#include <utility>

#include "base/scheduler.hpp"

namespace urnic::roce {

class PeerWindow {
 public:
  // One QP's part of the window.
  class Share {
   public:
    // `send` is called when the QP's turn has come.
    Share(std::shared_ptr<PeerWindow> window, std::function<void()> send)
        : window_(std::move(window)), send_(std::move(send)) {}
    Share(const Share&) = delete;
    ~Share() { cancel(); }

    bool has_room() const {
      return window_->has_room() ? window_->waiting_.empty() || has_turn_ : is_probe_ && has_turn_;
    }
    void charge(size_t bytes) {
      catch_up();
      bytes_ += bytes;
      window_->bytes_ += bytes;
      if (is_probe_) has_turn_ = false;
    }
    // Of the QP's `in_flight` packets, `count` have arrived.
    void on_acknowledged(uint64_t count, uint64_t in_flight);
    // Nothing of the QP is in flight any more, and it does not wait.
    void cancel();

    void wait();
    bool is_waiting() const { return unqueued_.empty(); }

   private:
    friend class PeerWindow;

    void catch_up() {
      if (std::exchange(epoch_, window_->epoch_) != window_->epoch_) bytes_ = 0;
    }
    void release(size_t bytes);

    std::shared_ptr<PeerWindow> window_;
    std::function<void()> send_;
    std::list<Share*> unqueued_{this};  // Its place in the queue, so that waiting needs no memory.
    std::list<Share*>::iterator place_ = unqueued_.begin();
    size_t bytes_ = 0;
    uint32_t epoch_ = 0;
    bool has_turn_ = false;
    bool is_probe_ = false;
  };

  PeerWindow(base::Scheduler& scheduler, size_t limit_bytes);

 private:
  bool has_room() const { return bytes_ < limit_bytes_; }
  void give_turn(bool is_probe);
  void give_turns();
  void probe();

  size_t limit_bytes_;
  size_t bytes_ = 0;
  uint32_t epoch_ = 0;  // Charges from an earlier one have been written off.
  std::list<Share*> waiting_;
  base::Task turns_;
  base::Timer stall_timer_;
};

}  // namespace urnic::roce
