#include "zerocopy/engine.hpp"

#include "zerocopy/base/exceptions.hpp"

namespace urnic::zerocopy::detail {

Engine::Engine(Options chosen, Membership joined) : Core(std::move(chosen), std::move(joined)) {
  network.on_join([this](Rank peer) { report({PeerEvent::Kind::joined, peer}); });
  network.on_failure([this](Rank peer) {
    // A client that never finished joining gets no event at all.
    if (closed_ || (membership.admissions && !network.has_hello(peer))) return;
    report({network.has_left(peer) ? PeerEvent::Kind::left : PeerEvent::Kind::failed, peer,
            network.failure(peer)});
  });
  progress.start_thread([this] { return quiescence.advance(); });
}

// In a fixed job without a callback, an event would only disturb the count that `progress` gives.
void Engine::report(PeerEvent event) {
  if (!job.is_open && !peer_callback) return;
  scheduler.queue_callback([this, event = std::move(event)] {
    if (const auto callback = peer_callback) (*callback)(event);
  });
}

bool Engine::is_idle() {
  return scheduler.ready_count() == 0 && !scheduler.has_deferred() && !progress.is_in_callback() &&
         dispatcher.is_empty() && broadcasts.is_idle() && collectives.is_idle() &&
         network.is_idle();
}

void Engine::close() {
  if (!closed_) {
    progress.stop_thread();
    const Progress::Guard guard(progress);
    closed_ = true;
    scheduler.begin_closing();
    network.close();
    progress.work_until([this] { return network.is_empty() && !scheduler.has_deferred(); });
    network.fail_any_rank();
    progress.work_until([this] { return !scheduler.has_deferred(); });
    membership.admissions.reset();
    for (const std::unique_ptr<Device>& device : membership.adapters.devices())
      device->stop_listening();
  }
  // Inside a callback, the remaining callbacks run after it returns, or when the node is destroyed.
  if (progress.is_in_callback()) return;
  // Exceptions are only printed: every callback must run, and close() is called from a destructor.
  for (bool has_more = true; has_more;) {
    try {
      has_more = progress.deliver_ready() != 0;
    } catch (...) {
      report_uncaught(std::current_exception());
    }
  }
  peer_callback.reset();
  dispatcher.drop_handlers();
}

void Engine::require_fixed_job(const char* operation) const {
  if (!job.is_open) return;
  throw Error(Status::invalid, std::string(operation) +
                                   " needs a job of a fixed size, not a server and its clients");
}

[[gnu::noinline]] void Engine::throw_no_rank(Rank rank) const {
  if (job.is_open) {
    throw Error(Status::invalid,
                job.is_client()
                    ? "a client reaches only its server, which is rank 0, and not rank " +
                          std::to_string(rank)
                    : "no client has had rank " + std::to_string(rank));
  }
  throw Error(Status::invalid, "there is no rank " + std::to_string(rank) + " in a job of " +
                                   std::to_string(job.size()));
}

Target Engine::target_of(const RemoteSlice& remote) const {
  if (remote.version_ != protocol_version || !network.contains(remote.owner_)) {
    throw Error(Status::invalid, "the remote slice is empty, or not of this job");
  }
  return {remote.owner_, remote.id_, remote.offset_, remote.size_};
}

RemoteSlice Engine::remote_slice(uint64_t id, size_t size) const {
  RemoteSlice remote;
  remote.version_ = protocol_version;
  remote.owner_ = job.self;
  remote.id_ = id;
  remote.size_ = size;
  return remote;
}

}  // namespace urnic::zerocopy::detail
