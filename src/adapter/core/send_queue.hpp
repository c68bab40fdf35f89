// The send queue: takes WQEs, releases them to the QP's transport in order, and completes them.
//
// Fences, draining, local work and local failures are handled here, so a transport sees only
// requests that may be sent now. Local work and failures wait until all earlier WQEs have
// completed, which keeps completions in order and means that a rewind never passes over them.
#pragma once

#include <algorithm>
#include <cassert>
#include <variant>

#include "adapter/core/descriptor_ring.hpp"
#include "adapter/core/key_cache.hpp"
#include "adapter/core/qp_status.hpp"
#include "base/path.hpp"
#include "base/request.hpp"

namespace urnic::core {

class QueuePair;
struct ShortRequest;

struct UdDestination {
  Path path;
  Qpn qpn{};
  uint32_t qkey = 0;
};

// The SGEs or the inline bytes follow it in the queue.
struct SendWqe {
  uint64_t wr_id = 0;
  std::variant<Request, Bind, Invalidate> work;
  bool signalled = false;
  bool fenced = false;
  bool inlined = false;
  bool is_short = false;  // The short path staged it, and may send it.
  bool is_split = false;  // RoCE sends it as several messages.
  uint8_t sge_count = 0;
  Failure failure = Failure::none;
  uint8_t injected_status = 0;  // With Failure::injected.

  ibv_wc_status status_for(Failure cause) const {
    return cause == Failure::injected ? static_cast<ibv_wc_status>(injected_status)
                                      : row_of(cause).requester_status;
  }
  // Every WQE that a transport sees holds a request.
  const Request& request() const {
    assert(std::holds_alternative<Request>(work));
    if (!std::holds_alternative<Request>(work)) __builtin_unreachable();
    return *std::get_if<Request>(&work);
  }
  std::span<const ibv_sge> sges() const { return {room_behind<const ibv_sge>(*this), sge_count}; }
};

class SendQueue {
 public:
  SendQueue(QueuePair& qp, const ibv_qp_cap& capacity);
  SendQueue(const SendQueue&) = delete;
  ~SendQueue() { clear(); }

  // Posting. Staged WQEs count only once they are committed.
  SendWqe& stage(uint64_t wr_id);
  // Gives a staged request its local side, and with it its length.
  void attach(SendWqe& wqe, std::span<const ibv_sge> sges, bool copy_inline);
  void keep_staged() { ++staged_; }
  void discard_staged() { staged_ = 0; }
  // Only the WQEs of a UD QP have room for this.
  UdDestination& destination_of(SendWqe& wqe) const {
    return *reinterpret_cast<UdDestination*>(room_behind<std::byte>(wqe) + data_bytes_);
  }
  // With `later`, the caller rings the transport's doorbell itself.
  enum class Doorbell : bool { now, later };
  void commit(Doorbell doorbell = Doorbell::now);
  // Whether every slot holds an unsignalled WQE, so that no CQE will ever free one.
  bool is_full_for_ever() const;

  template <typename Visit>
  void for_each(Visit visit) const {
    for (uint64_t position = head_; position != tail_; ++position) visit(ring_[position]);
  }

  // Sending. next() is the request to send, or null if none may go now. It stays so until
  // advance().
  SendWqe* next() {
    SendWqe* wqe = next_request();
    return wqe != nullptr || !has_local_work() ? wqe : run_local_work();
  }
  // The same, but it leaves local work and failures, which need the adapter's lock, to next().
  SendWqe* next_request() {
    if (cursor_ == tail_ || failed(ring_[cursor_].failure)) return nullptr;
    return cursor_ != started_ || start_request() ? &ring_[cursor_] : nullptr;
  }
  // Whether next() would run local work or fail a WQE now, if next_request() is null.
  bool has_local_work() const { return cursor_ == head_ && cursor_ != tail_ && !is_held_back(); }
  void advance() {
    assert(cursor_ < started_);
    ++cursor_;
  }
  void rewind() { cursor_ = head_; }
  // Positions count all the WQEs that the queue has held. These are of next() and of oldest().
  uint64_t position() const { return cursor_; }
  uint64_t oldest_position() const { return head_; }
  // These are of the next WQE to be staged, and of the first that no transport has seen.
  uint64_t staging_position() const { return tail_ + staged_; }
  uint64_t unstarted_position() const { return started_; }
  // The oldest WQE, or the last one if all have completed. Null if there has been none.
  const SendWqe* oldest_or_last() const {
    return tail_ == 0 ? nullptr : &ring_[std::min(head_, tail_ - 1)];
  }
  bool has_unsent() const { return cursor_ != tail_; }
  // Requests that have been sent whole since the last rewind, and have not completed.
  uint32_t in_flight() const { return static_cast<uint32_t>(cursor_ - head_); }
  uint32_t size() const { return static_cast<uint32_t>(tail_ - head_); }

  // The local side of a request. On a failure these mark the WQE, and return false.
  bool locate(SendWqe& wqe, uint32_t offset, uint32_t size, Segments& out);
  // Where all the local bytes are, if the short path can tell. Otherwise null.
  const std::byte* place_of(SendWqe& wqe);
  bool fetch(SendWqe& wqe, uint32_t offset, Bytes into);
  // Stores part of the response to the oldest WQE. On a failure it fails the QP, and returns false.
  bool store_response(uint32_t offset, ConstBytes response);
  // The same, but a failure changes nothing.
  Failure try_store_response(uint32_t offset, ConstBytes response);

  // The short path, for a request of the QP's short_opcodes().
  // Whether the request has room and a good lkey. If so, `local` is the place of its bytes.
  inline bool admit_short(const ShortRequest& work, std::byte*& local, uint32_t max_bytes);
  // Stages and keeps the request. Its lkey is checked when it is sent.
  inline bool stage_short(const ShortRequest& work);
  // Writes the WQE of an admitted request. It counts only if append_sent() follows.
  inline bool write_short(const ShortRequest& work, uint32_t ahead = 0);
  inline void append_sent(Operation operation);
  // Commits the staged WQEs, and rings no doorbell.
  inline void commit_short();
  // For an admitted request that needs no WQE, because it is done before the post returns.
  inline bool can_complete_at_once(const ShortRequest& work) const;
  inline void complete_at_once(const ShortRequest& work);
  // The next WQE if the short path may send it, with the place of its local bytes.
  inline SendWqe* next_short(std::byte*& local);
  // That WQE has been sent whole.
  inline void advance_short(const SendWqe& wqe);
  // Stores the whole response to the oldest WQE, which is a READ.
  inline bool store_short(ConstBytes response);
  // Whether complete_short() may complete so many of the next WQEs.
  inline bool can_complete_short(uint32_t count) const;
  inline void complete_short(uint32_t count);

  // Completing. oldest() is null unless a request has been started.
  SendWqe* oldest() { return head_ != started_ ? &ring_[head_] : nullptr; }
  // The started WQE that has `ahead` others before it, or null.
  const SendWqe* started(uint32_t ahead) const {
    return head_ + ahead < started_ ? &ring_[head_ + ahead] : nullptr;
  }
  // Completes `count` requests, and counts them and their bytes for the path that carried them.
  void complete_oldest(Route route, uint32_t count = 1);
  // Takes the QP into its error state.
  void fail_oldest(Failure failure, std::string_view detail = {});

  bool has_unpolled() const { return unpolled_ != 0; }
  bool drained() const { return head_ == started_; }
  void flush();
  void clear();

 private:
  bool is_full() const { return size() + staged_ + unpolled_ >= capacity_.max_send_wr; }
  uint32_t count_unsignalled() const;
  [[noreturn]] void refuse_for_fullness() const;
  [[gnu::noinline]] void notify_posted() const;
  bool is_held_back() const;
  bool start_request();
  SendWqe* run_local_work();
  Failure check_lengths_and_keys(SendWqe& wqe);
  void check_read_target(SendWqe& wqe) const;
  Failure run_local_work(const SendWqe& wqe);
  [[gnu::noinline]] void retire_oldest(Failure failure);
  inline bool locate_short(SendWqe& wqe, std::byte*& local);
  inline void push_short_cqe(uint64_t wr_id, const Request& request);
  uint32_t count_signalled(uint32_t oldest) const;

  QueuePair& qp_;
  ibv_qp_cap capacity_;
  size_t data_bytes_;  // The room for SGEs or inline bytes behind each WQE.
  DescriptorRing<SendWqe> ring_;
  KeyCache lkeys_;
  // head <= cursor <= started <= tail
  uint64_t head_ = 0;
  uint64_t cursor_ = 0;
  uint64_t started_ = 0;
  uint64_t tail_ = 0;
  uint32_t staged_ = 0;
  uint32_t unpolled_ = 0;
  uint32_t unreported_ = 0;  // Unpolled WQEs whose slots only a later CQE frees.
  uint64_t fence_ = 0;       // The position after the latest request that a fence waits for.
};

}  // namespace urnic::core
