#include "adapter/transport/direct/engine/datagram_sender.hpp"

namespace urnic::direct {

using core::LocalSend;

bool DatagramSender::make_room(OutboundChannel& channel) {
  if (channel.collect_short() != Polled::worked) return false;
  channel.full_since = never;
  return true;
}

OutboundChannel* DatagramSender::channel_to(Qpn target) {
  if (OutboundChannel* channel = own_channels_.datagram_channel(target)) return channel;
  if (slot_of(target) == daemon_slot || raw(slot_of(target)) > last_slot) return nullptr;
  const fabric::PeerStatePtr& peer = peers_.datagram_peer(slot_of(target));
  if (!peer) return nullptr;
  const fabric::PublishedQp& published = (*peer)->qps[index_of(target)];
  if (!published.is_connected_to(core::any_ud_qp)) return nullptr;
  return channels_.channel_to(slot_of(target), peer, qp_.send_shard(), published.shard).get();
}

LocalSend DatagramSender::send(core::SendWqe& wqe) {
  core::SendQueue& sends = qp_.sends();
  const core::UdDestination& to = sends.destination_of(wqe);
  OutboundChannel* channel = to.path.reach == Path::Reach::this_host ? channel_to(to.qpn) : nullptr;
  if (channel == nullptr) return LocalSend::not_local;

  const Request& request = wqe.request();
  if (channel->collect()) channel->full_since = never;
  if (const OutboundChannel::Room room = channel->reserve(request.length)) {
    if (!sends.fetch(wqe, 0, room.bytes())) return LocalSend::handled;
    publish(*channel, room, request, to.path, to.qpn, to.qkey);
  } else {
    const Time now = qp_.nic().scheduler.now();
    channel->full_since = std::min(channel->full_since, now);
    if (now - channel->full_since <= core::limits::datagram_pause) return LocalSend::no_room;
    qp_.count(core::Counter::drops_unreachable);
  }
  qp_.status().route = core::Route::direct;
  sends.complete_oldest(core::Route::direct);
  return LocalSend::handled;
}

}  // namespace urnic::direct
