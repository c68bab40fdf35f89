// Sends a UD QP's datagrams to local peers through the rings. A datagram completes once it is in
// the ring. One for a QP that is not ready goes as a packet, and is dropped as on the wire.
#pragma once

#include "adapter/core/short_path.hpp"
#include "adapter/transport/direct/engine/channel_set.hpp"

namespace urnic::direct {

class DatagramSender {
 public:
  DatagramSender(core::QueuePair& qp, ChannelSet& channels, fabric::LocalPeers& peers)
      : qp_(qp), channels_(channels), own_channels_(channels.of(qp.send_shard())), peers_(peers) {}

  core::LocalSend send(core::SendWqe& wqe);

  // The short path, which needs only the shard's lock.
  enum class Posted : uint8_t { done, declined, again };
  [[gnu::always_inline]] Posted post_short(const core::ShortRequest& work, const Path& path,
                                           Qpn target, uint32_t qkey) {
    core::SendQueue& sends = qp_.sends();
    const uint32_t length = work.request.length;
    std::byte* local = nullptr;
    if (path.reach != Path::Reach::this_host || !sends.admit_short(work, local, qp_.mtu()) ||
        !sends.can_complete_at_once(work)) [[unlikely]] {
      return Posted::declined;
    }
    OutboundChannel* channel = own_channels_.datagram_channel(target);
    if (channel == nullptr) [[unlikely]]
      return Posted::declined;
    const OutboundChannel::Room room = channel->reserve(length);
    if (!room) [[unlikely]]
      return make_room(*channel) ? Posted::again : Posted::declined;
    if (!core::guarded_copy(room.payload, local, length)) [[unlikely]]
      return Posted::declined;
    publish(*channel, room, work.request, path, target, qkey);
    sends.complete_at_once(work);
    return Posted::done;
  }

 private:
  [[gnu::always_inline]] void publish(OutboundChannel& channel, const OutboundChannel::Room& room,
                                      const Request& request, const Path& path, Qpn target,
                                      uint32_t qkey) const {
    RequestHeader header = header_of(request, target, qp_.number(), flags_of(request, false));
    header.flags |= RequestHeader::datagram;
    header.rkey = Key{qp_.qkey_for(qkey)};
    header.address = uint64_t{raw(path.destination.family())} << 8 | path.traffic_class;
    channel.publish_short(room, header, nullptr);
  }

  [[gnu::noinline]] static bool make_room(OutboundChannel& channel);
  OutboundChannel* channel_to(Qpn target);

  core::QueuePair& qp_;
  ChannelSet& channels_;
  ShardChannels& own_channels_;
  fabric::LocalPeers& peers_;
};

}  // namespace urnic::direct
