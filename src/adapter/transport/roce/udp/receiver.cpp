#include "adapter/transport/roce/udp/receiver.hpp"

#include "adapter/diagnostics/trace/trace.hpp"
#include "adapter/transport/roce/udp/forward_header.hpp"

namespace urnic::udp {

using core::Counter;

Receiver::Receiver(const core::Host& host, Slot slot, Sender& sender, PacketSink& sink,
                   core::Counters& counters, trace::Capture* capture)
    : host_(host),
      slot_(slot),
      sender_(sender),
      sink_(sink),
      counters_(counters),
      capture_(capture) {}

bool Receiver::receive(const base::Descriptor& socket, const Address& local,
                       DeferredRelease& release) {
  if (!batch_.read(socket, local, host_.nominal_port(), release)) return false;
  deliver(batch_);
  return true;
}

void Receiver::deliver(ReceivedBatch& batch) {
  for (; !batch.empty(); batch.pop()) deliver_front(batch);
}

void Receiver::deliver_front(ReceivedBatch& batch) {
  const ConstBytes bytes = batch.front();
  const Origin& origin = batch.origin();
  if (bytes.empty()) return counters_.add(Counter::drops_malformed);
  if (raw(bytes[0]) == ForwardHeader::mark) return accept_forwarded(origin, bytes);
  protocol::Packet packet;
  const bool parsed = protocol::parse(bytes, packet) == protocol::ParseError::none;
  if (!parsed || !batch.check_icrc()) {
    record(origin, bytes);
    trace::packet_received(origin.source, bytes.first(std::min(bytes.size(), protocol::bth_bytes)));
    trace::discarded(trace::Discard::bad_icrc);
    return counters_.add(parsed ? Counter::drops_bad_icrc : Counter::drops_malformed);
  }
  counters_.add(Counter::wire_packets_received);
  counters_.add(Counter::wire_octets_received, bytes.size());
  if (slot_of(packet.destination) != slot_ && !origin.destination.is_multicast())
    return sender_.forward(slot_of(packet.destination), origin, bytes);
  record(origin, bytes);
  sink_.accept(packet, origin, bytes);
}

void Receiver::accept_forwarded(const Origin& origin, ConstBytes datagram) {
  ForwardHeader header;
  protocol::Packet packet;
  if (datagram.size() < sizeof header ||
      protocol::parse(datagram.subspan(sizeof header), packet) != protocol::ParseError::none) {
    return counters_.add(Counter::drops_malformed);
  }
  std::memcpy(&header, datagram.data(), sizeof header);
  if (origin.source != origin.destination || header.secret != sender_.config().secret)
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
