// Whole datagrams, forwarded ones among them, as they come from a socket.
#include <sys/socket.h>

#include "adapter/transport/roce/udp/receiver.hpp"
#include "fuzz/input.hpp"

namespace urnic::fuzz {
namespace {

struct Harness final : udp::PacketSink {
  Harness() {
    std::array<int, 2> ends{};
    require(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends.data()) == 0, "there are sockets");
    near = base::Descriptor(ends[0]);
    far = base::Descriptor(ends[1]);
  }

  void accept(const protocol::Packet& /*packet*/, const Origin& /*origin*/,
              ConstBytes /*bytes*/) override {
    ++accepted;
  }

  uint64_t outcomes() const {
    using enum core::Counter;
    return accepted + counters[drops_malformed] + counters[drops_bad_icrc] +
           counters[drops_wrong_source] + counters[drops_no_such_qp] + counters[drops_unreachable];
  }

  base::Descriptor near;
  base::Descriptor far;
  uint64_t accepted = 0;
  core::Host host{base::Settings{}};
  core::Counters counters;
  // The sender is not configured, so it sends nothing.
  udp::Sender sender{host, counters, nullptr};
  udp::Receiver receiver{host, Slot{}, sender, *this, counters, nullptr};
};

}  // namespace

void fuzz(Input input) {
  static Harness harness;
  const uint64_t before = harness.outcomes();
  const ConstBytes datagram = input.rest();
  send(harness.far.get(), datagram.data(), datagram.size(), 0);
  harness.receiver.receive(harness.near, {});
  require(harness.outcomes() == before + 1, "each datagram is accepted, or counted and dropped");
}

}  // namespace urnic::fuzz
