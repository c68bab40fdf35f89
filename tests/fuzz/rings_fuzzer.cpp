// Both ends of a channel, while the other process writes junk into the shared rings.

#include "adapter/transport/direct/engine/requester.hpp"
#include "adapter/transport/direct/engine/shard_channels.hpp"
#include "fuzz/victim.hpp"

namespace urnic::fuzz {
namespace {

using namespace direct;

// Any bytes but for the sequence number, and a size that is more often right than not.
template <typename Header>
Header& scribble(Input& input, RingMemory<Header>& ring, uint32_t position) {
  auto& line = ring.lines[position % ring_lines];
  const auto size = input.next<uint32_t>();
  line.payload_bytes = size % 2 == 0 ? size >> 1 & 0x7f : size >> 1;
  input.fill(writable_bytes_of(line.header));
  input.fill(line.tail);
  line.sequence.store(position + 1);
  return line.header;
}

// A peer that cannot be reached in any other way than through the rings.
struct RingOnlyPeer final : PeerProcess {
  RingOnlyPeer()
      : PeerProcess(base::create_shared_memory("channel", sizeof(ChannelMemory)), blank_state(),
                    false) {}

  static fabric::PeerStatePtr blank_state() {
    static const auto state = std::make_shared<fabric::PeerState>(
        base::create_shared_memory("state", sizeof(fabric::SharedState)));
    return state;
  }

  void send_doorbell() override {}
  CopyResult copy(Direction, std::span<const iovec>, std::span<const iovec>) override {
    return CopyResult::forbidden;
  }
  std::byte* map(const fabric::Backing&, uint64_t) override { return nullptr; }
  void wait(const std::function<bool()>&, std::optional<Duration>) override {}
};

// Gives the QP's requests to the channel, if it has one.
struct DirectTransport final : core::QpTransport {
  void start_receiving() override {}
  void start_sending() override {}
  void refresh() override {}
  void ring_doorbell() override {}
  void stop() override {
    if (requester) requester->stop();
  }

  std::optional<Requester> requester;
};

void attack_responder(Input& input, Victim& victim) {
  core::QueuePair& qp = victim.local_qp.qp;
  InboundChannel inbound(qp.nic(), qp.receive_shard(), slot_of(qp.peer()),
                         std::make_unique<RingOnlyPeer>(), 0);
  for (uint32_t position = 0; !input.empty(); ++position) {
    RequestHeader& header = scribble(input, inbound.end().memory().requests, position);
    if (raw(header.rkey) % 2 == 0) header.rkey = victim.buffer.key;
    inbound.end().memory().responses.consumed.store(input.next());
    if (position % 2 == 0 || inbound.serve_short(Expect::many) == Polled::declined)
      inbound.progress();
  }
}

void attack_requester(Input& input, Victim& victim) {
  // The requester keeps the channel until the victim ends.
  static ShardChannels channels;
  const auto outbound = channels.add_outbound({}, std::make_unique<RingOnlyPeer>(), 0,
                                              victim.local_qp.qp.nic().scheduler);
  core::QueuePair& qp = victim.local_qp.qp;
  static_cast<DirectTransport&>(qp.transport()).requester.emplace(qp, outbound).ring_doorbell();
  for (uint32_t position = 0; !input.empty(); ++position) {
    victim.world.run(1ms * input.next(), [] { return false; });
    scribble(input, outbound->end().memory().responses, position);
    outbound->end().memory().requests.consumed.store(input.next());
    if (position % 2 == 0 || outbound->collect_short() == Polled::declined) outbound->collect();
  }
  outbound->end().peer().has_closed = true;
  channels.drop_closed_channels();
}

}  // namespace

void fuzz(Input input) {
  const uint8_t choice = input.next();
  Victim victim(choice % 3);
  victim.local_qp.reach = Path::Reach::this_host;
  victim.local_qp.qp.attach(std::make_unique<DirectTransport>());
  victim.start(input);
  (choice < 128 ? attack_responder : attack_requester)(input, victim);
}

}  // namespace urnic::fuzz
