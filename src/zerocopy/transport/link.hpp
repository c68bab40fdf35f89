// One connection: ordered messages under credits, and READs and WRITEs of any length.
#pragma once

#include <deque>

#include "zerocopy/transport/device.hpp"

namespace urnic::zerocopy::detail {

struct Move {
  Direction direction;
  Bytes local;
  uint32_t local_key;
  uint64_t remote_address;
  uint32_t remote_key;
  Done done;
};

class Link {
 public:
  // Gets the events of all links. `on_message` comes from Link, and the rest from its manager.
  class Observer {
   public:
    virtual bool welcomes(Rank peer) const = 0;
    virtual void on_accepted(Link& link) = 0;
    virtual void on_established(Link& link) = 0;
    virtual void on_message(Link& link, Type type, ConstBytes bytes) = 0;
    virtual void on_room(Link& link) = 0;
    // The link's QP is gone, and all that it received has been delivered.
    virtual void on_gone(Link& link) = 0;

   protected:
    ~Observer() = default;
  };

  // When the link ends it sets `any_ended`, so that its manager destroys it in the next poll.
  Link(Device& device, Observer& observer, bool& any_ended, CmId id, Rank peer, const Card& card);
  Link(const Link&) = delete;
  ~Link();

  Rank peer() const { return peer_; }
  rdma_cm_id* id() const { return id_.get(); }

  // Makes the QP and posts its receives. Returns the QP's number.
  uint32_t create_queue_pair();
  // Lets messages flow, `hello` first. On iWARP only the side that connected may begin.
  void begin(ConstBytes hello);
  bool has_begun() const { return begun_; }

  // Whether a message would leave at once.
  bool has_room() const { return backlog_.empty() && !closing_ && may_send(); }
  // Copies the message, and queues it if it must. A closing link drops it.
  void send(Type type, ConstBytes head, ConstBytes body = {});
  void move(Move move);
  size_t moves_in_flight() const { return moves_.size(); }

  static bool is_of_send_queue(const ibv_wc& completion) { return (completion.wr_id & 1) != 0; }
  void on_sent(const ibv_wc& completion);
  void on_received(const Slot& slot, size_t size);
  // The slot of an earlier message is posted again.
  void on_reposted();

  // Reads the peer's beacon if the link is quiet. Returns for how many calls it has been.
  unsigned check_pulse(bool may_probe);

  // Sends what is queued, and ends when both sides have said goodbye.
  void close();
  bool is_closing() const { return closing_; }
  void end(const std::string& reason);
  bool has_ended() const { return !reason_.empty(); }
  const std::string& reason() const { return reason_; }

  // After this the adapter touches no memory for the link, and its moves have failed.
  void destroy_queue_pair();
  std::vector<Slot*> take_own_receives() { return std::move(own_receives_); }
  CmId take_id() { return std::move(id_); }

 private:
  struct Queued {
    Type type;
    std::vector<std::byte> bytes;
    size_t sent = 0;
  };

  struct Posted {
    Slot* slot = nullptr;
    bool is_piece = false;
    bool ends_move = false;
  };

  // The last credit is kept for returning credits.
  bool may_send() const { return credits_ > 1 && has_free_entry(); }
  bool has_free_entry() const { return posted_.size() < sends_per_link && !has_ended(); }
  void pump();
  void post_frame(Type type, bool continues, ConstBytes head, ConstBytes body);
  void post_piece();
  void post_beacon_read(Posted posted);
  void post(ibv_send_wr& request, ibv_sge& piece, Posted posted);
  void deliver(Type type, ConstBytes bytes);

  Device& device_;
  Observer& observer_;
  bool& any_ended_;
  CmId id_;
  Rank peer_;
  const Card& card_;
  uint32_t inline_bytes_ = 0;
  std::vector<Slot*> own_receives_;

  uint16_t credits_ = 0;
  uint16_t credits_owed_ = 0;
  std::deque<Queued> backlog_;
  std::vector<std::byte> partial_message_;

  std::deque<Move> moves_;
  size_t moves_posted_ = 0;
  size_t next_move_offset_ = 0;
  size_t pieces_in_flight_ = 0;

  std::deque<Posted> posted_;
  uint64_t retired_ = 0;
  uint32_t unsignalled_ = 0;
  unsigned quiet_checks_ = 0;

  bool begun_ = false;
  bool closing_ = false;
  bool said_goodbye_ = false;
  bool heard_goodbye_ = false;
  std::string reason_;
};

}  // namespace urnic::zerocopy::detail
