#include "adapter/transport/direct/engine/channel_set.hpp"

#include "base/error.hpp"

namespace urnic::direct {

ChannelSet::ChannelSet(core::Nic& nic, base::Poller& poller, const fabric::Fabric& fabric,
                       base::Descriptor listener, const base::Descriptor& shared_state, bool quiet)
    : nic_(nic),
      poller_(poller),
      fabric_(fabric),
      shared_state_(shared_state),
      quiet_(quiet),
      listener_(poller, std::move(listener),
                [this](base::Descriptor socket) { welcome(std::move(socket)); }) {}

std::shared_ptr<OutboundChannel> ChannelSet::channel_to(Slot slot,
                                                        const SharedStatePtr& shared_state) {
  for (const auto& channel : outbound_) {
    if (&channel->end().shared_state() == shared_state.get() && !channel->end().closed())
      return channel;
  }
  try {
    const base::Descriptor memory =
        base::create_shared_memory("urnic-channel", sizeof(ChannelMemory));
    base::Descriptor socket = base::connect_locally(fabric_.slot_socket(slot));
    // If the board's owner still lives, then it is who we have connected to.
    if (!socket || !(*shared_state)->is_alive() ||
        !base::send_message(socket, bytes_of(Hello{nic_.slot()}), base::Wait::no,
                            std::array{memory.get(), shared_state_.get()})) {
      return nullptr;
    }
    auto channel = std::make_shared<OutboundChannel>(poller_, std::move(socket), memory,
                                                     shared_state, slot == nic_.slot());
    // Our thread may be asleep already, and has not asked on this channel.
    channel->end().ask_for_doorbell();
    return outbound_.emplace_back(std::move(channel));
  } catch (const base::Error&) {
    return nullptr;
  }
}

void ChannelSet::welcome(base::Descriptor socket) {
  greet(callers_.emplace_back(poller_, std::move(socket), [this] { greet_callers(); }));
}

void ChannelSet::greet_callers() {
  for (base::Watch& caller : callers_) {
    if (caller.descriptor()) greet(caller);
  }
}

void ChannelSet::greet(base::Watch& caller) {
  Hello hello{};
  const auto received =
      base::receive_message(caller.descriptor(), writable_bytes_of(hello), base::Wait::no);
  if (!received) return;
  base::Descriptor socket = caller.release();
  if (received->size != sizeof hello) return;
  try {
    if (received->descriptors.size() != 2) base::refuse(EMFILE, "no descriptor is left for it");
    auto shared_state = std::make_shared<const fabric::SharedStateView>(received->descriptors[1]);
    inbound_.push_back(std::make_unique<InboundChannel>(nic_, poller_, hello.slot,
                                                        std::move(socket), received->descriptors[0],
                                                        std::move(shared_state)));
  } catch (const base::Error& error) {
    // The socket closes, and the caller's requests end as if we had died.
    if (!quiet_) base::warn(base::format("turned a local peer away: {}", error.what()));
  }
}

bool ChannelSet::progress() {
  bool worked = false;
  const auto run = [&](auto& channel) {
    if (channel.end().help()) {
      nic_.counters.add(core::Counter::direct_shared_copies);
      worked = true;
    }
    worked |= channel.progress();
  };
  for (const auto& channel : inbound_) run(*channel);
  for (const auto& channel : outbound_) run(*channel);
  return worked;
}

void ChannelSet::drain() {
  // A neighbour's first request may be in a channel that we have not taken up yet.
  listener_.accept_all();
  greet_callers();
  for (const auto& channel : inbound_) channel->drain();
  for (const auto& channel : outbound_) channel->progress();
}

void ChannelSet::drop_closed_channels() {
  callers_.remove_if([](const base::Watch& caller) { return !caller.descriptor(); });
  for (const auto& channel : inbound_) {
    if (channel->end().closed()) channel->drain();
  }
  std::erase_if(inbound_, [](const auto& channel) { return channel->end().closed(); });
  for (const auto& channel : outbound_) {
    if (channel->end().closed()) channel->abandon();
  }
  std::erase_if(outbound_, [](const auto& channel) { return channel->end().closed(); });
}

bool ChannelSet::ask_for_doorbells() {
  bool news = false;
  for (const auto& channel : inbound_) news |= channel->end().ask_for_doorbell();
  for (const auto& channel : outbound_) news |= channel->end().ask_for_doorbell();
  return news;
}

// A neighbour copies alone only after its first request has been served, so its channel is known.
void ChannelSet::wait_for_copies() {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  for (const auto& channel : inbound_) channel->end().wait_for_copy(quiet_);
  for (const auto& channel : outbound_) channel->end().wait_for_copy(quiet_);
}

void ChannelSet::wake_requesters() {
  for (const auto& channel : inbound_) channel->end().send_doorbell();
}

}  // namespace urnic::direct
