#include "zerocopy/transport/link.hpp"

namespace urnic::zerocopy::detail {
namespace {

constexpr uint32_t wanted_inline_bytes = 96;
constexpr size_t frame_capacity = Slot::capacity - sizeof(FrameHeader);
constexpr uint32_t max_unsignalled = send_queue_depth / 4;

// Messages share the send queue with transfers, so these bound what is ahead of a message.
constexpr size_t max_segment_bytes = 2 << 20;
constexpr size_t max_bytes_in_flight = 4 << 20;
constexpr size_t max_wqes_for_segments = send_queue_depth * 3 / 4;

// A transfer that waits for either bound must have a signalled WQE in flight.
constexpr size_t min_signalled_bytes = 128 << 10;
static_assert(max_unsignalled * min_signalled_bytes < max_bytes_in_flight &&
              max_unsignalled < max_wqes_for_segments);

}  // namespace

Link::Link(Device& device, Observer& observer, CmId id, const Ends& ends)
    : device_(device), observer_(observer), id_(std::move(id)), ends_(ends) {
  id_->context = this;
}

Link::~Link() {
  if (id_ && id_->qp != nullptr) rdma_destroy_qp(id());
}

uint32_t Link::create_qp() {
  if (id_->verbs != device_.context()) {
    throw Error(Status::unreachable, "the route to it leads through another adapter");
  }
  ibv_srq* srq = device_.srq();
  const uint32_t receives = srq != nullptr ? 0 : receives_per_link;
  // Verbs has no query for the inline limit, so smaller ones are tried in turn.
  for (const uint32_t inline_bytes : {wanted_inline_bytes, wanted_inline_bytes / 3, 0U}) {
    ibv_qp_init_attr wanted{.send_cq = device_.cq(),
                            .recv_cq = device_.cq(),
                            .srq = srq,
                            .cap = {send_queue_depth, receives, 1, 1, inline_bytes},
                            .qp_type = IBV_QPT_RC};
    inline_bytes_ = inline_bytes;
    if (rdma_create_qp(id(), device_.pd(), &wanted) == 0) break;
  }
  if (id_->qp == nullptr) throw Error(Status::no_memory, cannot("create a queue pair"));

  try {
    if (srq != nullptr) device_.reserve_srq_wqes();
    while (own_receives_.size() < receives) {
      device_.post_receive(own_receives_.emplace_back(device_.allocate_slot()), id_->qp);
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
  if (!has_ended()) post_frame(Type::hello, false, hello, {});
  post_queued();
}

void Link::send(Type type, ConstBytes header, ConstBytes body) {
  assert(header.size() + body.size() <= max_message_bytes);
  if (is_writable() && header.size() + body.size() <= frame_capacity) {
    return post_frame(type, false, header, body);
  }
  if (closing_ || has_ended()) return;
  enqueue(type, header, body);
  if (may_send()) post_queued();
}

void Link::enqueue(Type type, ConstBytes header, ConstBytes body) {
  const size_t size = header.size() + body.size();
  const bool bundles = size <= max_bundled_bytes;
  const size_t needed = bundles ? sizeof(BundledHeader) + size : size;
  if (!bundles || backlog_.empty() || backlog_.back().type != Type::bundle ||
      backlog_.back().size + needed > frame_capacity) {
    backlog_.push_back(
        {bundles ? Type::bundle : type,
         std::make_unique_for_overwrite<Uninitialised>(bundles ? frame_capacity : size)});
  }
  Queued& queued = backlog_.back();
  std::byte* next = &queued.bytes[std::exchange(queued.size, queued.size + needed)];
  if (bundles) copy_bytes(next, raw_bytes(BundledHeader{type, static_cast<uint8_t>(size)}));
  copy_bytes(next + needed - size, header);
  copy_bytes(next + needed - body.size(), body);
}

void Link::transfer(Transfer request) {
  assert(!closing_ && !request.extents.empty());
  transfer_bytes_ += total_size(request.extents);
  transfers_.push_back(std::move(request));
  post_queued();
}

[[gnu::noinline]] void Link::post_queued() {
  while (!backlog_.empty() && may_send()) {
    Queued& queued = backlog_.front();
    const ConstBytes rest = ConstBytes(queued.bytes.get(), queued.size).subspan(queued.sent);
    const size_t size = std::min(rest.size(), frame_capacity);
    post_frame(queued.type, size < rest.size(), rest.first(size), {});
    queued.sent += size;
    if (size < rest.size()) continue;
    backlog_.pop_front();
    ++dequeued_;
  }
  if (credits_owed_ >= receives_per_link / 2 && credits_ > 0 && has_free_wqe() && !received_fin_) {
    post_frame(Type::credit, false, {}, {});
  }
  while (transfers_posted_ < transfers_.size() && bytes_in_flight_ < max_bytes_in_flight &&
         posted_ - retired_ < max_wqes_for_segments && begun_ && !sent_fin_ && !has_ended()) {
    post_segment();
  }
  if (closing_ && !sent_fin_ && backlog_.empty() && transfers_.empty() && may_send()) {
    sent_fin_ = true;
    post_frame(Type::fin, false, {}, {});
  }
  if (sent_fin_ && received_fin_ && posted_ == retired_) end("it left the job");
}

void Link::post_frame(Type type, bool continues, ConstBytes header, ConstBytes body) {
  const auto size = static_cast<uint32_t>(sizeof(FrameHeader) + header.size() + body.size());
  assert(credits_ > 0 && size <= Slot::capacity);
  std::array<std::byte, wanted_inline_bytes> inlined;
  Slot* slot = nullptr;
  try {
    if (size > inline_bytes_) slot = device_.allocate_slot();
  } catch (const Error& error) {
    return end(error.what());
  }
  std::byte* start = slot != nullptr ? slot->bytes.data() : inlined.data();
  copy_bytes(start, raw_bytes(FrameHeader{std::exchange(credits_owed_, 0), type, continues}));
  copy_bytes(start + sizeof(FrameHeader), header);
  copy_bytes(start + sizeof(FrameHeader) + header.size(), body);
  --credits_;

  ibv_sge sge{reinterpret_cast<uintptr_t>(start), size, slot != nullptr ? slot->lkey : 0};
  ibv_send_wr request{.opcode = IBV_WR_SEND};
  if (slot == nullptr) request.send_flags = IBV_SEND_INLINE;
  if (slot != nullptr || closing_ || unsignalled_ >= max_unsignalled) {
    request.send_flags |= IBV_SEND_SIGNALED;
  }
  post(request, sge, {slot});
}

void Link::post_segment() {
  const Transfer& transfer = transfers_[transfers_posted_];
  const auto finish_transfer = [this] {
    ++transfers_posted_;
    extent_ = 0;
  };
  if (extent_ == transfer.extents.size()) {
    finish_transfer();
    return post_cookie_read({.ends_transfer = true});
  }

  const Extent& extent = transfer.extents[extent_];
  const size_t offset = extent_offset_;
  const auto size = static_cast<uint32_t>(std::min(extent.size - offset, max_segment_bytes));
  extent_offset_ = offset + size < extent.size ? offset + size : 0;
  if (extent_offset_ == 0) ++extent_;
  bytes_in_flight_ += size;
  const bool is_get = transfer.direction == Direction::get;
  // On iWARP a final READ confirms a put, since it completes only after earlier WRITEs are placed.
  const bool is_last = extent_ == transfer.extents.size() && (is_get || !device_.is_iwarp());
  if (is_last) finish_transfer();

  ibv_sge sge{reinterpret_cast<uintptr_t>(transfer.local + extent.local + offset), size,
              transfer.lkeys[rail()]};
  ibv_send_wr request{.opcode = is_get ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE};
  if (is_last || size >= min_signalled_bytes || unsignalled_ >= max_unsignalled) {
    request.send_flags = IBV_SEND_SIGNALED;
  }
  request.wr.rdma = {transfer.remote + extent.remote + offset, transfer.rkeys[rail()]};
  post(request, sge, {.segment_bytes = size, .ends_transfer = is_last});
}

void Link::post_cookie_read(SendWqe wqe) {
  ibv_sge sge = device_.cookie_sge();
  ibv_send_wr request{.opcode = IBV_WR_RDMA_READ, .send_flags = IBV_SEND_SIGNALED};
  request.wr.rdma = {ends_.remote.cookie_address, ends_.remote.cookie_rkey};
  post(request, sge, wqe);
}

// The wr_id is the WQE's ordinal, made odd. That of a receive is its slot's address, which is even.
void Link::post(ibv_send_wr& request, ibv_sge& sge, SendWqe wqe) {
  assert(posted_ - retired_ < send_queue_depth && unsignalled_ <= max_unsignalled);
  request.wr_id = posted_ * 2 + 1;
  request.sg_list = &sge;
  // Linux's siw completes a SEND ahead of an earlier READ, so there only its own CQE retires a
  // READ.
  wqe.awaits_own_cqe = request.opcode == IBV_WR_RDMA_READ && device_.is_iwarp();
  if (wqe.awaits_own_cqe) request.send_flags |= IBV_SEND_SIGNALED;
  request.num_sge = 1;
  ibv_send_wr* bad = nullptr;
  const int error = ibv_post_send(id_->qp, &request, &bad);
  unsignalled_ = (request.send_flags & IBV_SEND_SIGNALED) != 0 ? 0 : unsignalled_ + 1;
  send_queue_[posted_++ % send_queue_depth] = wqe;
  if (error == 0) return;
  errno = error;
  end(cannot("post a request"));
}

void Link::on_send_cqe(const ibv_wc& cqe) {
  silent_ticks_ = 0;
  const uint64_t ordinal = cqe.wr_id / 2;
  if (ordinal >= retired_) send_queue_[ordinal % send_queue_depth].awaits_own_cqe = false;
  completed_ = std::max(completed_, ordinal + 1);
  while (retired_ < completed_ && !send_queue_[retired_ % send_queue_depth].awaits_own_cqe) {
    const SendWqe wqe = send_queue_[retired_++ % send_queue_depth];
    if (wqe.slot != nullptr) device_.free_slot(wqe.slot);
    bytes_in_flight_ -= wqe.segment_bytes;
    transfer_bytes_ -= wqe.segment_bytes;
    if (!wqe.ends_transfer) continue;
    assert(transfers_posted_ > 0 && transfers_posted_ <= transfers_.size());
    const Done done = std::move(transfers_.front().done);
    transfers_.pop_front();
    --transfers_posted_;
    done(Status::ok);
  }
  post_queued();
}

void Link::on_receive_cqe(const Slot& slot, size_t size) {
  silent_ticks_ = 0;
  try {
    Reader reader(ConstBytes(slot.bytes).first(size));
    const auto frame = reader.read<FrameHeader>();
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
  if (!backlog_.empty() || closing_) post_queued();
}

void Link::deliver(Type type, ConstBytes bytes) {
  if (type == Type::fin) {
    received_fin_ = closing_ = true;
  } else if (type == Type::bundle) {
    deliver_bundle(Reader(bytes));
  } else if (type != Type::credit) {
    observer_.on_message(*this, type, bytes);
  }
}

void Link::deliver_bundle(Reader reader) {
  while (!reader.rest().empty()) {
    const auto header = reader.read<BundledHeader>();
    if (header.type <= Type::hello || header.type >= Type::count) throw Malformed{};
    observer_.on_message(*this, header.type, reader.take(header.size));
  }
}

void Link::on_reposted() {
  if (++credits_owed_ >= receives_per_link / 2) post_queued();
}

unsigned Link::keepalive(bool may_probe) {
  if (may_probe && silent_ticks_ == 1 && begun_ && !closing_ && has_free_wqe()) {
    post_cookie_read({});
  }
  return silent_ticks_++;
}

void Link::close() {
  if (!std::exchange(closing_, true)) silent_ticks_ = 0;
  post_queued();
}

[[gnu::noinline]] void Link::end(const std::string& reason) {
  if (has_ended()) return;
  reason_ = received_fin_ ? "it left the job" : reason;
  observer_.on_ended(*this);
}

void Link::destroy_qp() {
  assert(has_ended());
  if (id_->qp != nullptr) {
    rdma_destroy_qp(id());
    // Without a FIN, a SEND that was cut short may have consumed a receive WQE.
    const size_t lost = received_fin_ ? 0 : 1;
    if (device_.srq() != nullptr) device_.release_srq_wqes(receives_per_link - lost);
  }
  for (; retired_ < posted_; ++retired_) {
    if (Slot* slot = send_queue_[retired_ % send_queue_depth].slot) device_.free_slot(slot);
  }
  while (!transfers_.empty()) {
    const Done done = std::move(transfers_.front().done);
    transfers_.pop_front();
    done(Status::peer_failed);
  }
}

}  // namespace urnic::zerocopy::detail
