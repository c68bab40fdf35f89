// Both ends of a channel, while the other process writes junk into the shared rings.
#include <sys/socket.h>

#include "adapter/transport/direct/engine/inbound.hpp"
#include "adapter/transport/direct/engine/requester.hpp"
#include "fuzz/victim.hpp"

namespace urnic::fuzz {
namespace {

using namespace direct;

// Any bytes but for the stamp, and a size that is more often right than not.
template <typename Header>
Header& scribble(Input& input, RingMemory<Header>& ring, uint32_t position) {
  auto& line = ring.lines[position % ring_lines];
  const auto size = input.next<uint32_t>();
  line.payload_bytes = size % 2 == 0 ? size >> 1 & 0x7f : size >> 1;
  input.fill(writable_bytes_of(line.header));
  input.fill(line.tail);
  line.sequence = position + 1;
  return line.header;
}

class Channel {
 public:
  Channel() {
    std::array<int, 2> ends{};
    require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) == 0, "there are sockets");
    socket = base::Descriptor(ends[0]);
    far_end_ = base::Descriptor(ends[1]);
  }

  static SharedStatePtr blank_board() {
    static const auto shared_state = std::make_shared<const fabric::SharedStateView>(
        base::create_shared_memory("board", sizeof(fabric::SharedState)));
    return shared_state;
  }

  base::Poller poller;
  base::Descriptor socket;
  base::Descriptor memory = base::create_shared_memory("channel", sizeof(ChannelMemory));

 private:
  base::Descriptor far_end_;
};

// Gives the QP's requests to the channel, if it has one.
struct DirectCarrier final : core::QpTransport {
  void start_receiving() override {}
  void start_sending() override {}
  void refresh() override {}
  void ring_doorbell() override {}
  void stop() override {
    if (requester) requester->stop();
  }

  std::optional<Requester> requester;
};

void attack_responder(Input& input, Victim& victim, Channel& channel) {
  core::QueuePair& qp = victim.station.qp;
  InboundChannel inbound(qp.nic(), channel.poller, slot_of(qp.peer()), std::move(channel.socket),
                         channel.memory, Channel::blank_board());
  for (uint32_t position = 0; !input.empty(); ++position) {
    RequestHeader& header = scribble(input, inbound.end().memory().requests, position);
    if (raw(header.rkey) % 2 == 0) header.rkey = victim.buffer.key;
    inbound.end().memory().responses.consumed = input.next();
    inbound.progress();
  }
}

void attack_requester(Input& input, Victim& victim, Channel& channel) {
  const auto outbound = std::make_shared<OutboundChannel>(
      channel.poller, std::move(channel.socket), channel.memory, Channel::blank_board(), false);
  core::QueuePair& qp = victim.station.qp;
  static_cast<DirectCarrier&>(qp.transport()).requester.emplace(qp, outbound).ring_doorbell();
  for (uint32_t position = 0; !input.empty(); ++position) {
    victim.world.run(1ms * input.next(), [] { return false; });
    scribble(input, outbound->end().memory().responses, position);
    outbound->end().memory().requests.consumed = input.next();
    outbound->progress();
  }
}

}  // namespace

void fuzz(Input input) {
  const uint8_t choice = input.next();
  Channel channel;
  Victim victim(choice % 3);
  victim.station.reach = Path::Reach::this_host;
  victim.station.qp.attach(std::make_unique<DirectCarrier>());
  victim.start(input);
  (choice < 128 ? attack_responder : attack_requester)(input, victim, channel);
}

}  // namespace urnic::fuzz
