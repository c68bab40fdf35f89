// One RC QP to a peer: ordered messages under credits, and READs and WRITEs of any length.
#pragma once

#include <deque>

#include "zerocopy/transport/device.hpp"

namespace urnic::zerocopy::detail {

struct Transfer {
  Direction direction;
  Bytes local;
  uint32_t lkey;
  uint64_t remote_address;
  uint32_t rkey;
  Done done;
};

class Link {
 public:
  // Gets the events of all links: from Link itself, and from ConnectionManager.
  class Observer {
   public:
    virtual bool accepts(Rank peer) const = 0;
    virtual void on_accepted(Link& link) = 0;
    virtual void on_established(Link& link) = 0;
    virtual void on_message(Link& link, Type type, ConstBytes bytes) = 0;
    virtual void on_writable(Link& link) = 0;
    // The link must now be destroyed, but not from inside this call.
    virtual void on_ended() = 0;
    // The link's QP is destroyed, and all that it received has been delivered.
    virtual void on_destroyed(Link& link) = 0;

   protected:
    ~Observer() = default;
  };

  Link(Device& device, Observer& observer, CmId id, Rank peer, const RankInfo& info);
  Link(const Link&) = delete;
  ~Link();

  Rank peer() const { return peer_; }
  rdma_cm_id* id() const { return id_.get(); }

  // Creates the QP and posts its receives. Returns the QPN.
  uint32_t create_qp();
  // Starts sending, with `hello` first. On iWARP the active side must send first.
  void begin(ConstBytes hello);
  bool has_begun() const { return begun_; }

  // Returns whether a message would be posted at once.
  bool is_writable() const { return backlog_.empty() && !closing_ && may_send(); }
  // Copies the message, and queues it if credits or WQEs are short. A closing link drops it.
  void send(Type type, ConstBytes header, ConstBytes body = {});
  void transfer(Transfer request);
  size_t transfers_in_flight() const { return transfers_.size(); }

  static bool is_send_cqe(const ibv_wc& cqe) { return (cqe.wr_id & 1) != 0; }
  void on_send_cqe(const ibv_wc& cqe);
  void on_receive_cqe(const Slot& slot, size_t size);
  // Counts a credit to return, since one of this link's receive buffers has been reposted.
  void on_reposted();

  // Called on each tick. READs the cookie of a silent peer, and returns its ticks of silence.
  unsigned keepalive(bool may_probe);

  // Sends what is queued and then a FIN. The link ends when both sides have sent theirs.
  void close();
  bool is_closing() const { return closing_; }
  void end(const std::string& reason);
  bool has_ended() const { return !reason_.empty(); }
  const std::string& reason() const { return reason_; }

  // Fails the link's transfers. After this call the adapter touches no memory for the link.
  void destroy_qp();
  std::vector<Slot*> take_own_receives() { return std::move(own_receives_); }
  CmId take_id() { return std::move(id_); }

 private:
  struct Queued {
    Type type;
    std::vector<std::byte> bytes;
    size_t sent = 0;
  };

  struct SendWqe {
    Slot* slot = nullptr;
    bool is_segment = false;
    bool ends_transfer = false;
  };

  // The last credit is reserved for the message that returns credits.
  bool may_send() const { return credits_ > 1 && has_free_wqe(); }
  bool has_free_wqe() const { return send_queue_.size() < send_queue_depth && !has_ended(); }
  void post_queued();
  void post_frame(Type type, bool continues, ConstBytes header, ConstBytes body);
  void post_segment();
  void post_cookie_read(SendWqe wqe);
  void post(ibv_send_wr& request, ibv_sge& sge, SendWqe wqe);
  void deliver(Type type, ConstBytes bytes);

  Device& device_;
  Observer& observer_;
  CmId id_;
  Rank peer_;
  const RankInfo& peer_info_;
  uint32_t inline_bytes_ = 0;
  std::vector<Slot*> own_receives_;

  uint16_t credits_ = 0;
  uint16_t credits_owed_ = 0;
  std::deque<Queued> backlog_;
  std::vector<std::byte> partial_message_;

  std::deque<Transfer> transfers_;
  size_t transfers_posted_ = 0;
  size_t transfer_offset_ = 0;
  size_t segments_in_flight_ = 0;

  std::deque<SendWqe> send_queue_;
  uint64_t retired_ = 0;
  uint32_t unsignalled_ = 0;
  unsigned silent_ticks_ = 0;

  bool begun_ = false;
  bool closing_ = false;
  bool sent_fin_ = false;
  bool received_fin_ = false;
  std::string reason_;
};

}  // namespace urnic::zerocopy::detail
