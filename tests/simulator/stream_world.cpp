#include "simulator/stream_world.hpp"

namespace urnic::sim {

Host& add_iwarp_host(World& world, const std::string& without) {
  return world.add_host(0, link_bits_per_second,
                        core::Profile({.transport = Transport::iwarp, .without = without}));
}

MemoryPipe::MemoryPipe(size_t segment_bytes, size_t window_bytes)
    : segment_bytes_(segment_bytes),
      window_bytes_(window_bytes),
      send_buffer_(3 * segment_bytes + 1024) {}

void MemoryPipe::flush() {
  const size_t taken = std::min(buffered_, window_bytes_ - transit_.size());
  transit_.insert(transit_.end(), send_buffer_.data(), send_buffer_.data() + taken);
  std::memmove(send_buffer_.data(), send_buffer_.data() + taken, buffered_ -= taken);
  bytes_sent_ += taken;
}

void MemoryPipe::close() {
  reader_ = nullptr;
  is_closed_ = true;
  flush();
}

std::vector<std::byte> MemoryPipe::take_sent(size_t bytes) {
  const auto end = transit_.begin() + static_cast<long>(bytes);
  std::vector<std::byte> piece(transit_.begin(), end);
  transit_.erase(transit_.begin(), end);
  const uint64_t before = bytes_sent_;
  flush();
  if (reader_ == nullptr || bytes_sent_ == before) return piece;
  const bool is_done = tries_short_path() && short_reader_->on_room_short();
  expect(reader_ != nullptr, "a QP has failed on the short path");
  if (!is_done) reader_->on_room();
  return piece;
}

void MemoryPipe::deliver(ConstBytes bytes) {
  arrived_.insert(arrived_.end(), bytes.begin(), bytes.end());
  while (reader_ != nullptr && !arrived_.empty()) {
    const auto taken_short =
        tries_short_path() ? short_reader_->on_bytes_short(arrived_) : std::nullopt;
    expect(reader_ != nullptr, "a QP has failed on the short path");
    const size_t taken = taken_short ? *taken_short : reader_->on_bytes(arrived_);
    expect(taken <= arrived_.size(), "the reader took more than had arrived");
    if (taken == 0) break;
    arrived_.erase(arrived_.begin(), arrived_.begin() + static_cast<long>(taken));
  }
  if (reader_ == nullptr) arrived_.clear();
  expect(arrived_.size() < protocol::max_fpdu_bytes,
         "the reader waits for more than any frame has");
}

void MemoryPipe::deliver_end(int error) {
  if (reader_ == nullptr) return;
  reader_->on_end(error, !arrived_.empty());
  expect(is_closed_, "the reader did not close a pipe that had ended");
}

StreamEnd::StreamEnd(Host& host, size_t segment_bytes, size_t window_bytes)
    : pipe(segment_bytes, window_bytes), local_qp(host, IBV_QPT_RC), connection(host.nic) {
  local_qp.qp.attach(std::make_unique<iwarp::Endpoint>(local_qp.qp));
  local_qp.qp.modify({.qp_state = IBV_QPS_INIT, .port_num = 1},
                     IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, {});
}

cm::ConnParam StreamEnd::offer(uint8_t read_depth) const {
  return {.qpn = local_qp.qp.number(),
          .responder_resources = read_depth,
          .initiator_depth = read_depth};
}

void StreamEnd::call(uint8_t read_depth) {
  connection.prepare_request(offer(read_depth), *this);
  connection.start_active(pipe);
}

void StreamEnd::answer() {
  connection.start_passive(pipe);
  connection.set_handler(*this);
}

void StreamEnd::accept(uint8_t read_depth) { connection.accept(offer(read_depth)); }

}  // namespace urnic::sim
