#include "zerocopy/transport/link.hpp"

namespace urnic::zerocopy::detail {
namespace {

constexpr uint32_t wanted_inline_bytes = 96;
constexpr size_t frame_capacity = Slot::capacity - sizeof(Frame);
constexpr uint32_t max_unsignalled = sends_per_link / 3;

// Messages share the send queue, so only this much bulk is ever ahead of one.
constexpr size_t piece_bytes = 2 << 20;
constexpr size_t max_pieces_in_flight = 8;

}  // namespace

Link::Link(Device& device, Observer& observer, bool& any_ended, CmId id, Rank peer,
           const Card& card)
    : device_(device),
      observer_(observer),
      any_ended_(any_ended),
      id_(std::move(id)),
      peer_(peer),
      card_(card) {
  id_->context = this;
}

Link::~Link() {
  if (id_ && id_->qp != nullptr) rdma_destroy_qp(id());
}

uint32_t Link::create_queue_pair() {
  if (id_->verbs != device_.context()) {
    throw Error(Status::unreachable, "the route to it leads through another adapter");
  }
  ibv_srq* shared = device_.shared_receives();
  const uint32_t receives = shared != nullptr ? 0 : receives_per_link;
  // No query tells how much an adapter can send inline.
  for (const uint32_t inline_bytes : {wanted_inline_bytes, wanted_inline_bytes / 3, 0U}) {
    ibv_qp_init_attr wanted{.send_cq = device_.completions(),
                            .recv_cq = device_.completions(),
                            .srq = shared,
                            .cap = {sends_per_link, receives, 1, 1, inline_bytes},
                            .qp_type = IBV_QPT_RC};
    inline_bytes_ = inline_bytes;
    if (rdma_create_qp(id(), device_.domain(), &wanted) == 0) break;
  }
  if (id_->qp == nullptr) throw Error(Status::no_memory, cannot("create a queue pair"));

  try {
    if (shared != nullptr) device_.reserve_shared_receives();
    while (own_receives_.size() < receives) {
      device_.post_receive(own_receives_.emplace_back(device_.take_slot()), id_->qp);
    }
  } catch (const Error&) {
    rdma_destroy_qp(id());
    throw;
  }
  return id_->qp->qp_num;
}

void Link::begin(ConstBytes hello) {
  begun_ = true;
  credits_ = receives_per_link;
  backlog_.push_front({Type::hello, to_vector(hello)});
  pump();
}

void Link::send(Type type, ConstBytes head, ConstBytes body) {
  if (has_room() && head.size() + body.size() <= frame_capacity) {
    return post_frame(type, false, head, body);
  }
  if (closing_ || has_ended()) return;
  Queued& queued = backlog_.emplace_back(Queued{type});
  queued.bytes.reserve(head.size() + body.size());
  append(queued.bytes, head);
  append(queued.bytes, body);
  pump();
}

void Link::move(Move move) {
  moves_.push_back(std::move(move));
  pump();
}

void Link::pump() {
  while (!backlog_.empty() && may_send()) {
    Queued& queued = backlog_.front();
    const ConstBytes rest = ConstBytes(queued.bytes).subspan(queued.sent);
    const size_t size = std::min(rest.size(), frame_capacity);
    post_frame(queued.type, size < rest.size(), rest.first(size), {});
    queued.sent += size;
    if (size == rest.size()) backlog_.pop_front();
  }
  if (credits_owed_ >= receives_per_link / 2 && credits_ > 0 && has_free_entry() &&
      !heard_goodbye_) {
    post_frame(Type::credit, false, {}, {});
  }
  while (moves_posted_ < moves_.size() && pieces_in_flight_ < max_pieces_in_flight && begun_ &&
         !said_goodbye_ && has_free_entry()) {
    post_piece();
  }
  if (closing_ && !said_goodbye_ && backlog_.empty() && moves_.empty() && may_send()) {
    said_goodbye_ = true;
    post_frame(Type::goodbye, false, {}, {});
  }
  if (said_goodbye_ && heard_goodbye_ && posted_.empty()) end("it left the job");
}

void Link::post_frame(Type type, bool continues, ConstBytes head, ConstBytes body) {
  const auto size = static_cast<uint32_t>(sizeof(Frame) + head.size() + body.size());
  std::array<std::byte, wanted_inline_bytes> inlined;
  Slot* slot = nullptr;
  try {
    if (size > inline_bytes_) slot = device_.take_slot();
  } catch (const Error& error) {
    return end(error.what());
  }
  std::byte* start = slot != nullptr ? slot->bytes.data() : inlined.data();
  copy_bytes(start, raw_bytes(Frame{std::exchange(credits_owed_, 0), type, continues}));
  copy_bytes(start + sizeof(Frame), head);
  copy_bytes(start + sizeof(Frame) + head.size(), body);
  --credits_;

  ibv_sge piece{reinterpret_cast<uintptr_t>(start), size, slot != nullptr ? slot->key : 0};
  ibv_send_wr request{.opcode = IBV_WR_SEND};
  if (slot == nullptr) request.send_flags = IBV_SEND_INLINE;
  if (slot != nullptr || closing_ || unsignalled_ >= max_unsignalled) {
    request.send_flags |= IBV_SEND_SIGNALED;
  }
  post(request, piece, {slot});
}

void Link::post_piece() {
  const Move& move = moves_[moves_posted_];
  const size_t offset = next_move_offset_;
  const size_t size = std::min(move.local.size() - offset, piece_bytes);
  const bool is_get = move.direction == Direction::get;
  // A READ is answered only after the WRITEs before it are placed.
  const bool needs_proof = !is_get && device_.is_iwarp();
  const bool is_last = needs_proof ? size == 0 : offset + size == move.local.size();
  next_move_offset_ = is_last ? 0 : offset + size;
  moves_posted_ += is_last ? 1 : 0;
  ++pieces_in_flight_;

  const Posted posted{.is_piece = true, .ends_move = is_last};
  if (size == 0) return post_beacon_read(posted);
  ibv_sge piece{reinterpret_cast<uintptr_t>(&move.local[offset]), static_cast<uint32_t>(size),
                move.local_key};
  ibv_send_wr request{.opcode = is_get ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
                      .send_flags = IBV_SEND_SIGNALED};
  request.wr.rdma = {move.remote_address + offset, move.remote_key};
  post(request, piece, posted);
}

void Link::post_beacon_read(Posted posted) {
  ibv_sge piece = device_.beacon_sink();
  ibv_send_wr request{.opcode = IBV_WR_RDMA_READ, .send_flags = IBV_SEND_SIGNALED};
  request.wr.rdma = {card_.beacon_address, card_.beacon_key};
  post(request, piece, posted);
}

// The id is the request's ordinal, made odd to tell it from a receive's slot.
void Link::post(ibv_send_wr& request, ibv_sge& piece, Posted posted) {
  request.wr_id = (retired_ + posted_.size()) * 2 + 1;
  request.sg_list = &piece;
  request.num_sge = 1;
  ibv_send_wr* bad = nullptr;
  const int error = ibv_post_send(id_->qp, &request, &bad);
  unsignalled_ = (request.send_flags & IBV_SEND_SIGNALED) != 0 ? 0 : unsignalled_ + 1;
  posted_.push_back(posted);
  if (error == 0) return;
  errno = error;
  end(cannot("post a request"));
}

void Link::on_sent(const ibv_wc& completion) {
  quiet_checks_ = 0;
  while (retired_ <= completion.wr_id / 2 && !posted_.empty()) {
    const Posted posted = posted_.front();
    posted_.pop_front();
    ++retired_;
    if (posted.slot != nullptr) device_.give_back(posted.slot);
    if (posted.is_piece) --pieces_in_flight_;
    if (!posted.ends_move) continue;
    const Done done = std::move(moves_.front().done);
    moves_.pop_front();
    --moves_posted_;
    done(Status::ok);
  }
  pump();
}

void Link::on_received(const Slot& slot, size_t size) {
  quiet_checks_ = 0;
  try {
    Reader reader(ConstBytes(slot.bytes).first(size));
    const auto frame = reader.read<Frame>();
    if (frame.type >= Type::count || credits_ + frame.credits > receives_per_link ||
        partial_message_.size() + reader.rest().size() > max_message_bytes) {
      throw Malformed{};
    }
    credits_ += frame.credits;
    if (frame.type == Type::credit || (frame.continues == 0 && partial_message_.empty())) {
      deliver(frame.type, reader.rest());
    } else {
      append(partial_message_, reader.rest());
      if (frame.continues == 0) deliver(frame.type, std::exchange(partial_message_, {}));
    }
  } catch (const Malformed&) {
    end("it sent a malformed message");
  }
  if (!backlog_.empty() || closing_) pump();
}

void Link::deliver(Type type, ConstBytes bytes) {
  if (type == Type::goodbye) {
    heard_goodbye_ = closing_ = true;
  } else if (type != Type::credit) {
    observer_.on_message(*this, type, bytes);
  }
}

void Link::on_reposted() {
  if (++credits_owed_ >= receives_per_link / 2) pump();
}

unsigned Link::check_pulse(bool may_probe) {
  if (may_probe && quiet_checks_ == 1 && begun_ && !closing_ && has_free_entry()) {
    post_beacon_read({});
  }
  return quiet_checks_++;
}

void Link::close() {
  if (!std::exchange(closing_, true)) quiet_checks_ = 0;
  pump();
}

void Link::end(const std::string& reason) {
  if (has_ended()) return;
  reason_ = heard_goodbye_ ? "it left the job" : reason;
  any_ended_ = true;
}

void Link::destroy_queue_pair() {
  if (id_->qp != nullptr) {
    rdma_destroy_qp(id());
    // A message that was cut short may have taken a receive with it.
    const size_t lost = heard_goodbye_ ? 0 : 1;
    if (device_.shared_receives() != nullptr) {
      device_.release_shared_receives(receives_per_link - lost);
    }
  }
  for (const Posted& posted : std::exchange(posted_, {})) {
    if (posted.slot != nullptr) device_.give_back(posted.slot);
  }
  while (!moves_.empty()) {
    const Done done = std::move(moves_.front().done);
    moves_.pop_front();
    done(Status::peer_failed);
  }
}

}  // namespace urnic::zerocopy::detail
