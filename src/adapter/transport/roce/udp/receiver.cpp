#include "adapter/transport/roce/udp/receiver.hpp"

#include <netinet/udp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "adapter/diagnostics/trace/trace.hpp"
#include "adapter/transport/roce/udp/forward_header.hpp"
#include "protocol/icrc.hpp"

namespace urnic::udp {
namespace {

using core::Counter;

constexpr size_t max_batch_bytes = 65536;

int value_of(const cmsghdr& message) {
  int value = 0;
  std::memcpy(&value, CMSG_DATA(&message), std::min(sizeof value, message.cmsg_len - CMSG_LEN(0)));
  return value;
}

}  // namespace

Receiver::Receiver(const core::Host& host, Slot slot, Sender& sender, PacketSink& sink,
                   core::Counters& counters, trace::Capture* capture)
    : host_(host),
      slot_(slot),
      sender_(sender),
      sink_(sink),
      counters_(counters),
      capture_(capture),
      buffer_(max_batch_bytes) {}

bool Receiver::receive(const base::Descriptor& socket, const Address& local) {
  SocketAddress from{};
  iovec body{buffer_.data(), buffer_.size()};
  alignas(cmsghdr) std::array<std::byte, 2 * CMSG_SPACE(sizeof(int))> control;
  msghdr message{&from, sizeof from, &body, 1, control.data(), control.size(), 0};
  const long size = syscall(SYS_recvmsg, socket.get(), &message, 0);
  if (size < 0) return false;

  protocol::Flow flow{Address::from_socket(from.any).value_or(Address{}), local, from.port(),
                      host_.nominal_port()};
  const ConstBytes batch = ConstBytes(buffer_).first(static_cast<size_t>(size));
  size_t segment_bytes = batch.size();
  for (cmsghdr* item = CMSG_FIRSTHDR(&message); item != nullptr;
       item = CMSG_NXTHDR(&message, item)) {
    if (item->cmsg_level == SOL_UDP) {
      segment_bytes = static_cast<size_t>(value_of(*item));
    } else {
      flow.traffic_class = static_cast<uint8_t>(value_of(*item));
    }
  }
  if (batch.empty() || segment_bytes == 0) {
    counters_.add(Counter::drops_malformed);
  } else if (ends_with_ack(batch, segment_bytes)) {
    const size_t ack_at = batch.size() - protocol::ack_bytes;
    check_batch(flow, batch.subspan(ack_at), segment_bytes,
                static_cast<uint16_t>(ack_at / segment_bytes));
    check_batch(flow, batch.first(ack_at), segment_bytes, 0);
  } else {
    check_batch(flow, batch, segment_bytes, 0);
  }
  return true;
}

void Receiver::check_batch(const protocol::Flow& flow, ConstBytes batch, size_t segment_bytes,
                           uint16_t likely_id) {
  Origin origin{.source = flow.source,
                .destination = flow.destination,
                .traffic_class = flow.traffic_class,
                .source_port = flow.source_port};
  protocol::Packet packet;
  for (; !batch.empty(); ++likely_id) {
    const ConstBytes bytes = batch.first(std::min(batch.size(), segment_bytes));
    batch = batch.subspan(bytes.size());
    if (raw(bytes[0]) == ForwardHeader::mark) {
      accept_forwarded(flow, bytes);
      continue;
    }
    const bool parsed = protocol::parse(bytes, packet) == protocol::ParseError::none;
    const auto ip_id = parsed ? protocol::check_icrc(flow, likely_id, bytes) : std::nullopt;
    origin.ip_id = likely_id = ip_id.value_or(likely_id);
    if (!ip_id) {
      record(origin, bytes);
      trace::packet_received(origin.source,
                             bytes.first(std::min(bytes.size(), protocol::bth_bytes)));
      trace::discarded(trace::Discard::bad_icrc);
      counters_.add(parsed ? Counter::drops_bad_icrc : Counter::drops_malformed);
      continue;
    }
    counters_.add(Counter::wire_packets_received);
    counters_.add(Counter::wire_octets_received, bytes.size());
    if (slot_of(packet.destination) == slot_ || flow.destination.is_multicast()) {
      record(origin, bytes);
      sink_.accept(packet, origin, bytes);
    } else {
      sender_.forward(slot_of(packet.destination), origin, bytes);
    }
  }
}

void Receiver::accept_forwarded(const protocol::Flow& flow, ConstBytes datagram) {
  ForwardHeader header;
  protocol::Packet packet;
  if (datagram.size() < sizeof header ||
      protocol::parse(datagram.subspan(sizeof header), packet) != protocol::ParseError::none) {
    return counters_.add(Counter::drops_malformed);
  }
  std::memcpy(&header, datagram.data(), sizeof header);
  if (flow.source != flow.destination || header.secret != sender_.config().secret)
    return counters_.add(Counter::drops_wrong_source);
  if (header.slot != slot_) return counters_.add(Counter::drops_no_such_qp);
  record(header.origin, datagram.subspan(sizeof header));
  sink_.accept(packet, header.origin, datagram.subspan(sizeof header));
}

void Receiver::record(const Origin& origin, ConstBytes packet) {
  if (capture_ == nullptr) return;
  const protocol::Flow flow{origin.source, origin.destination, origin.source_port,
                            host_.nominal_port(), origin.traffic_class};
  if (!capture_->sender_records(flow)) capture_->record(flow, origin.ip_id, packet);
}

}  // namespace urnic::udp
