// One RC QP to a peer: ordered messages under credits, and READs and WRITEs of any length.
#pragma once

#include <deque>

#include "zerocopy/transport/device.hpp"

namespace urnic::zerocopy::detail {

// It has at least one extent, and none is empty.
struct Transfer {
  Direction direction;
  std::byte* local;
  Keys lkeys;
  uint64_t remote;
  Keys rkeys;
  Extents extents;
  Done done;
};

class Link {
 public:
  // Gets the events of all links: from Link itself, and from ConnectionManager.
  class Observer {
   public:
    // Returns null to reject the connection.
    virtual const RankInfo* accept(Rank peer, size_t rail) = 0;
    virtual void on_accepted(Link& link) = 0;
    virtual void on_established(Link& link) = 0;
    virtual void on_message(Link& link, Type type, ConstBytes bytes) = 0;
    virtual void on_writable(Link& link) = 0;
    // The link must now be destroyed, but not from inside this call.
    virtual void on_ended(Link& link) = 0;
    // The link's QP is destroyed, and all that it received has been delivered.
    virtual void on_destroyed(Link& link) = 0;

   protected:
    ~Observer() = default;
  };

  struct Ends {
    Rank peer;
    size_t rail;
    RailInfo remote;
    bool is_initiator;
  };

  Link(Device& device, Observer& observer, CmId id, const Ends& ends);
  Link(const Link&) = delete;
  ~Link();

  Rank peer() const { return ends_.peer; }
  size_t rail() const { return ends_.rail; }
  bool is_initiator() const { return ends_.is_initiator; }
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
  // Returns whether so many messages are on their way that the next ones should share a SEND.
  bool is_in_burst() const { return credits_ <= receives_per_link / 2 - 2 || !backlog_.empty(); }
  // Queues a message without posting it. The next `post_queued` or CQE does that.
  void enqueue(Type type, ConstBytes header, ConstBytes body);
  void post_queued();
  // These count the entries that have joined the backlog, and those that have left it.
  uint64_t queued() const { return dequeued_ + backlog_.size(); }
  uint64_t dequeued() const { return dequeued_; }
  void transfer(Transfer request);
  bool has_transfers() const { return !transfers_.empty(); }
  // Counts the bytes that are still to be transferred.
  size_t transfer_bytes() const { return transfer_bytes_; }
  // The number of the next message to arrive, in the peer's order over all its links.
  uint64_t next_number = 0;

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
  bool has_received_fin() const { return received_fin_; }
  bool is_usable() const { return !closing_ && !has_ended(); }
  void end(const std::string& reason);
  bool has_ended() const { return !reason_.empty(); }
  const std::string& reason() const { return reason_; }

  // Fails the link's transfers. After this call the adapter touches no memory for the link.
  void destroy_qp();
  std::vector<Slot*> take_own_receives() { return std::move(own_receives_); }
  CmId take_id() { return std::move(id_); }

 private:
  using Uninitialised = std::byte[];  // NOLINT(modernize-avoid-c-arrays)

  struct Queued {
    Type type;
    std::unique_ptr<Uninitialised> bytes;
    size_t size = 0;
    size_t sent = 0;
  };

  struct SendWqe {
    Slot* slot = nullptr;
    uint32_t segment_bytes = 0;
    bool ends_transfer = false;
    bool awaits_own_cqe = false;
  };

  // The last credit is reserved for the message that returns credits.
  bool may_send() const { return credits_ > 1 && has_free_wqe(); }
  bool has_free_wqe() const { return posted_ - retired_ < send_queue_depth && !has_ended(); }
  void post_frame(Type type, bool continues, ConstBytes header, ConstBytes body);
  void post_segment();
  void post_cookie_read(SendWqe wqe);
  void post(ibv_send_wr& request, ibv_sge& sge, SendWqe wqe);
  void deliver(Type type, ConstBytes bytes);
  void deliver_bundle(Reader reader);

  Device& device_;
  Observer& observer_;
  CmId id_;
  Ends ends_;
  uint32_t inline_bytes_ = 0;
  std::vector<Slot*> own_receives_;

  uint16_t credits_ = 0;
  uint16_t credits_owed_ = 0;
  std::deque<Queued> backlog_;
  uint64_t dequeued_ = 0;
  std::vector<std::byte> partial_message_;

  std::deque<Transfer> transfers_;
  size_t transfers_posted_ = 0;
  size_t extent_ =
      0;  // Where the next segment starts in the first transfer that is not all posted.
  size_t extent_offset_ = 0;
  size_t transfer_bytes_ = 0;
  size_t bytes_in_flight_ = 0;

  std::array<SendWqe, send_queue_depth> send_queue_;
  uint64_t posted_ = 0;
  uint64_t completed_ = 0;  // One past the latest WQE that has had a CQE.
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
