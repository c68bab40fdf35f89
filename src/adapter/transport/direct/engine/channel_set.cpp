#include "adapter/transport/direct/engine/channel_set.hpp"

#include "base/error.hpp"

namespace urnic::direct {

Exchange::Exchange(nic::Nic& nic, base::Poller& poller, const control::Fabric& fabric,
                   base::Descriptor listener, const base::Descriptor& board, bool quiet)
    : nic_(nic),
      poller_(poller),
      fabric_(fabric),
      board_(board),
      quiet_(quiet),
      listener_(poller, std::move(listener),
                [this](base::Descriptor socket) { welcome(std::move(socket)); }) {}

std::shared_ptr<Outbound> Exchange::channel_to(Slot slot, const SharedBoard& board) {
  for (const auto& channel : outbound_) {
    if (&channel->link().board() == board.get() && !channel->link().closed()) return channel;
  }
  try {
    const base::Descriptor memory =
        base::create_shared_memory("urnic-channel", sizeof(ChannelMemory));
    base::Descriptor socket = base::connect_locally(fabric_.slot_socket(slot));
    // If the board's owner still lives, then it is who we have connected to.
    if (!socket || !(*board)->owner_lives() ||
        !base::send_message(socket, bytes_of(Hello{nic_.slot()}), base::Wait::no,
                            std::array{memory.get(), board_.get()})) {
      return nullptr;
    }
    auto channel =
        std::make_shared<Outbound>(poller_, std::move(socket), memory, board, slot == nic_.slot());
    // Our thread may be asleep already, and has not asked on this channel.
    channel->link().ask_for_doorbell();
    return outbound_.emplace_back(std::move(channel));
  } catch (const base::Error&) {
    return nullptr;
  }
}

void Exchange::welcome(base::Descriptor socket) {
  greet(callers_.emplace_back(poller_, std::move(socket), [this] { greet_callers(); }));
}

void Exchange::greet_callers() {
  for (base::Watch& caller : callers_) {
    if (caller.descriptor()) greet(caller);
  }
}

void Exchange::greet(base::Watch& caller) {
  Hello hello{};
  const auto received =
      base::receive_message(caller.descriptor(), writable_bytes_of(hello), base::Wait::no);
  if (!received) return;
  base::Descriptor socket = caller.release();
  if (received->size != sizeof hello) return;
  try {
    if (received->descriptors.size() != 2) base::refuse(EMFILE, "no descriptor is left for it");
    auto board = std::make_shared<const control::NoticeboardView>(received->descriptors[1]);
    inbound_.push_back(std::make_unique<Inbound>(nic_, poller_, hello.slot, std::move(socket),
                                                 received->descriptors[0], std::move(board)));
  } catch (const base::Error& error) {
    // The socket closes, and the caller's requests end as if we had died.
    if (!quiet_) base::say(base::format("turned a local peer away: {}", error.what()));
  }
}

bool Exchange::progress() {
  bool worked = false;
  const auto run = [&](auto& channel) {
    if (channel.link().help()) {
      nic_.counters.add(observe::Counter::direct_shared_copies);
      worked = true;
    }
    worked |= channel.progress();
  };
  for (const auto& channel : inbound_) run(*channel);
  for (const auto& channel : outbound_) run(*channel);
  return worked;
}

void Exchange::drain() {
  // A neighbour's first request may be in a channel that we have not taken up yet.
  listener_.accept_all();
  greet_callers();
  for (const auto& channel : inbound_) channel->drain();
  for (const auto& channel : outbound_) channel->progress();
}

void Exchange::drop_closed_channels() {
  callers_.remove_if([](const base::Watch& caller) { return !caller.descriptor(); });
  for (const auto& channel : inbound_) {
    if (channel->link().closed()) channel->drain();
  }
  std::erase_if(inbound_, [](const auto& channel) { return channel->link().closed(); });
  for (const auto& channel : outbound_) {
    if (channel->link().closed()) channel->abandon();
  }
  std::erase_if(outbound_, [](const auto& channel) { return channel->link().closed(); });
}

bool Exchange::ask_for_doorbells() {
  bool news = false;
  for (const auto& channel : inbound_) news |= channel->link().ask_for_doorbell();
  for (const auto& channel : outbound_) news |= channel->link().ask_for_doorbell();
  return news;
}

// A neighbour copies alone only after its first request has been served, so its channel is known.
void Exchange::wait_out_copies() {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  for (const auto& channel : inbound_) channel->link().wait_out_copy(quiet_);
  for (const auto& channel : outbound_) channel->link().wait_out_copy(quiet_);
}

void Exchange::wake_requesters() {
  for (const auto& channel : inbound_) channel->link().send_doorbell();
}

}  // namespace urnic::direct
