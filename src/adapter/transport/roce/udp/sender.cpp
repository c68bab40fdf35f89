#include "adapter/transport/roce/udp/sender.hpp"

#include <linux/udp.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <utility>

#include "adapter/transport/roce/udp/forward_header.hpp"
#include "base/error.hpp"
#include "base/time.hpp"

namespace urnic::udp {
namespace {

using core::Counter;

constexpr uint32_t calls_to_set_gso_size = 8;

Path path_of(const roce::Batch& batch) {
  Path path = batch.path;
  path.traffic_class = batch.traffic_class();
  return path;
}

// A slow link fills the socket's buffer for a moment. The wait is short, as the link may be dead.
bool wait_until_writable(int socket) {
  pollfd writable{socket, POLLOUT, 0};
  timespec timeout = to_timespec(2ms);
  return syscall(SYS_ppoll, &writable, 1, &timeout, nullptr, 0) > 0;
}

}  // namespace

// What a msghdr points to.
struct Sender::Message {
  template <typename Value>
  void add_control(int level, int type, Value value) {
    const cmsghdr header{CMSG_LEN(sizeof value), level, type};
    std::memset(&control[control_bytes], 0, CMSG_SPACE(sizeof value));
    copy_bytes(&control[control_bytes], bytes_of(header));
    copy_bytes(&control[control_bytes + CMSG_LEN(0)], bytes_of(value));
    control_bytes += CMSG_SPACE(sizeof value);
  }
  void set_gso_size(size_t bytes, size_t segment_bytes) {
    add_control(IPPROTO_UDP, UDP_SEGMENT,
                static_cast<uint16_t>(bytes > segment_bytes ? segment_bytes : 0));
  }
  msghdr header(ConstBytes bytes) {
    body = {const_cast<std::byte*>(bytes.data()), bytes.size()};
    return {to ? &*to : nullptr, to ? to->size() : 0, &body, 1, control.data(), control_bytes, 0};
  }

  std::optional<SocketAddress> to;
  iovec body;
  alignas(cmsghdr) std::array<std::byte, 3 * CMSG_SPACE(sizeof(int))> control;
  size_t control_bytes = 0;
};

void Sender::configure(const SocketConfig& config) {
  config_ = config;
  for (const Family family : families) {
    if (config.ports[family] == 0) continue;
    Socket& socket = sockets_[family][0];
    if (socket.flow.source != host_.address(family)) sockets_[family] = {};
    if (!socket.descriptor) open(socket, family);
    // A sandbox may ignore UDP_SEGMENT on a send, and make one packet of a batch.
    if (base::get_option(socket.descriptor.get(), IPPROTO_UDP, UDP_SEGMENT, -1) < 0)
      has_gso_ = false;
    // A connected socket finds its route only once, but picks IPv4 IDs that we cannot know. In a
    // private fabric nobody sees the real headers.
    const SocketAddress to = socket.flow.source.with_port(config.ports[family]);
    socket.is_connected =
        host_.is_private() && connect(socket.descriptor.get(), &to.any, to.size()) == 0;
  }
}

void Sender::open(Socket& socket, Family family) {
  socket.descriptor = open_sending_socket(host_, family);
  socket.flow = {.source = host_.address(family).value_or(Address{}),
                 .destination = {},
                 .source_port = local_port(socket.descriptor),
                 .destination_port = host_.nominal_port()};
  if (capture_ != nullptr) capture_->announce_sender(socket.flow);
}

Sender::Socket* Sender::socket_for(const Path& path, Slot slot) {
  const Family family = path.destination.family();
  if (path.reach == Path::Reach::nowhere || !sockets_[family][0].descriptor) return nullptr;
  const size_t index = path.reach == Path::Reach::this_host ? 0 : raw(slot) % sockets_per_family;
  Socket& socket = sockets_[family][index];
  try {
    if (!socket.descriptor) open(socket, family);
    return &socket;
  } catch (const std::exception&) {
    // No descriptor is left, so the first socket is used.
    return sockets_[family].data();
  }
}

// Only within one host does a batch arrive whole. A capture would show the ACK behind.
bool Sender::delivers_ack_first(const roce::Batch& batch) const {
  return has_gso_ && capture_ == nullptr && batch.path.reach == Path::Reach::this_host &&
         batch.packets.size() <= roce::max_batch_bytes && batch.size() <= roce::max_batch_packets &&
         ends_with_ack(batch.packets, batch.segment_bytes);
}

// Writes the ICRCs, and counts the packets.
void Sender::seal(Socket& socket, const roce::Batch& batch) {
  protocol::Flow& flow = socket.flow;
  flow.destination = batch.path.destination;
  flow.traffic_class = batch.traffic_class();
  flow.hop_limit = batch.path.hop_limit;
  icrc_.set_flow(flow);
  const size_t count = batch.size();
  for (size_t index = 0; index < count; ++index) {
    const auto ip_id = static_cast<uint16_t>(has_gso_ ? index : 0);
    batch.write_icrc(icrc_, index, ip_id);
    if (index == 0 && batch.damaged_bit) protocol::flip_bit(flow, *batch.damaged_bit, batch[0]);
    if (capture_ != nullptr) capture_->record(flow, ip_id, batch[index]);
  }
  counters_.add(Counter::wire_packets_sent, count);
  counters_.add(Counter::wire_octets_sent, batch.packets.size());
}

void Sender::send_sealed(Socket& socket, const roce::Batch& batch) {
  const Path path = path_of(batch);
  const size_t count = batch.size();
  if (has_gso_) {
    if (transmit(socket, path, batch.packets, batch.segment_bytes)) return;
    const bool lacks_gso = errno == EIO || errno == EINVAL || errno == ENOPROTOOPT;
    if (count == 1 || !lacks_gso) return counters_.add(Counter::drops_unreachable, count);
    has_gso_ = false;
  }
  protocol::Flow flow = socket.flow;
  flow.destination = path.destination;
  for (size_t index = 0; index < count; ++index) {
    // It may have been sealed before segmentation failed.
    if (index != 0) protocol::write_icrc(flow, 0, batch[index]);
    if (!transmit(socket, path, batch[index], batch.segment_bytes))
      counters_.add(Counter::drops_unreachable);
  }
}

void Sender::send(const roce::Batch& batch) {
  Socket* socket = socket_for(batch.path, batch.slot);
  if (socket == nullptr) return counters_.add(Counter::drops_unreachable, batch.size());
  seal(*socket, batch);
  send_sealed(*socket, batch);
}

void Sender::send_all(std::span<const roce::Batch> batches) {
  while (!batches.empty()) {
    Socket* socket = socket_for(batches[0].path, batches[0].slot);
    size_t count = 1;
    while (has_gso_ && socket != nullptr && count < std::min(batches.size(), roce::max_batches) &&
           socket_for(batches[count].path, batches[count].slot) == socket) {
      ++count;
    }
    count == 1 ? send(batches[0]) : send_together(*socket, batches.first(count));
    batches = batches.subspan(count);
  }
}

void Sender::send_together(Socket& socket, std::span<const roce::Batch> batches) {
  std::array<Message, roce::max_batches> messages;
  std::array<mmsghdr, roce::max_batches> headers;
  for (size_t index = 0; index < batches.size(); ++index) {
    const roce::Batch& batch = batches[index];
    seal(socket, batch);
    if (batch.size() > 1 || socket.segment_bytes != 0)
      messages[index].set_gso_size(batch.packets.size(), batch.segment_bytes);
    address(socket, path_of(batch), messages[index]);
    headers[index] = {messages[index].header(batch.packets), 0};
  }
  const long sent =
      syscall(SYS_sendmmsg, socket.descriptor.get(), headers.data(), batches.size(), 0);
  // The one that failed meets its error again.
  for (const roce::Batch& batch : batches.subspan(std::max(sent, 0L))) send_sealed(socket, batch);
}

// Returns whether the socket's own GSO size suits this send. A send without control messages is
// quicker, so a size that keeps recurring is set on the socket.
bool Sender::Socket::has_gso_size(size_t bytes, uint16_t wanted_bytes) {
  const bool is_one_packet = bytes <= wanted_bytes;
  if (is_one_packet ? segment_bytes == 0 || bytes <= segment_bytes
                    : wanted_bytes == segment_bytes) {
    candidate_calls = 0;
    return true;
  }
  const uint16_t candidate = is_one_packet ? 0 : wanted_bytes;
  candidate_calls =
      std::exchange(candidate_bytes, candidate) == candidate ? candidate_calls + 1 : 0;
  if (!is_connected || candidate_calls != calls_to_set_gso_size ||
      !set_option(descriptor, IPPROTO_UDP, UDP_SEGMENT, int{candidate})) {
    return false;
  }
  segment_bytes = candidate;
  return true;
}

void Sender::address(const Socket& socket, const Path& path, Message& message) const {
  const bool is_ipv4 = path.destination.family() == Family::ipv4;
  const int ip_level = is_ipv4 ? SOL_IP : SOL_IPV6;
  // The socket's default traffic class is ECT(0).
  if (path.traffic_class != ecn_capable)
    message.add_control(ip_level, is_ipv4 ? IP_TOS : IPV6_TCLASS, int{path.traffic_class});
  if (path.reach == Path::Reach::network && path.destination.is_multicast())
    message.add_control(ip_level, is_ipv4 ? IP_TTL : IPV6_HOPLIMIT, int{path.hop_limit});
  if (!socket.is_connected || path.destination != socket.flow.source)
    message.to = path.destination.with_port(config_.ports[path.destination.family()]);
}

bool Sender::transmit(Socket& socket, const Path& path, ConstBytes bytes, size_t segment_bytes,
                      uint16_t port) {
  Message message;
  if (!socket.has_gso_size(bytes.size(), static_cast<uint16_t>(segment_bytes)))
    message.set_gso_size(bytes.size(), segment_bytes);
  address(socket, path, message);
  if (port != 0) message.to = path.destination.with_port(port);
  const msghdr header = message.header(bytes);
  const int descriptor = socket.descriptor.get();
  const auto try_once = [&] {
    // sendto copies less into the kernel.
    return header.msg_controllen == 0 ? syscall(SYS_sendto, descriptor, bytes.data(), bytes.size(),
                                                0, header.msg_name, header.msg_namelen) >= 0
                                      : syscall(SYS_sendmsg, descriptor, &header, 0) >= 0;
  };
  if (try_once()) return true;
  // ECONNREFUSED reports an ICMP error for an earlier packet.
  return (errno == ECONNREFUSED || (errno == EAGAIN && wait_until_writable(descriptor))) &&
         try_once();
}

void Sender::forward(Slot slot, const Origin& origin, ConstBytes packet) {
  const Path path{origin.destination, Path::Reach::this_host};
  Socket* socket = socket_for(path, slot);
  const uint16_t port = find_port ? find_port(path.destination.family(), slot) : 0;
  if (find_port && port == 0) return counters_.add(Counter::drops_no_such_qp);
  const ForwardHeader header{.slot = slot, .origin = origin, .secret = config_.secret};
  std::vector<std::byte> datagram(sizeof header + packet.size());
  copy_bytes(datagram.data(), bytes_of(header));
  copy_bytes(&datagram[sizeof header], packet);
  const bool sent = socket != nullptr && transmit(*socket, path, datagram, datagram.size(), port);
  counters_.add(sent ? Counter::wire_packets_forwarded : Counter::drops_unreachable);
}

void Sender::close() {
  for (auto& family : sockets_)
    for (Socket& socket : family) socket.descriptor.close();
}

}  // namespace urnic::udp
