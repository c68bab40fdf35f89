#include "zerocopy/engine.hpp"

namespace urnic::zerocopy::detail {

Engine::Engine(Options chosen, std::unique_ptr<Device> opened, Job joined)
    : Core(std::move(chosen), std::move(opened), std::move(joined)) {
  progress.start_thread([this] { return quiescence.advance(); });
}

bool Engine::is_idle() {
  return scheduler.ready_count() == 0 && !scheduler.has_deferred() && !progress.is_in_callback() &&
         dispatcher.is_empty() && broadcasts.is_idle() && network.is_idle();
}

void Engine::close() {
  if (!closed_) {
    progress.stop_thread();
    const Progress::Guard guard(progress);
    closed_ = true;
    scheduler.begin_closing();
    network.close();
    progress.work_until(
        [this] { return network.connections().is_empty() && !scheduler.has_deferred(); });
    network.fail_any_rank();
    device->stop_listening();
  }
  // Inside a callback, the remaining callbacks run after it returns, or when the node is destroyed.
  if (progress.is_in_callback()) return;
  // Exceptions are dropped: every callback must run, and close() is called from a destructor.
  for (bool has_more = true; has_more;) {
    try {
      has_more = progress.deliver_ready() != 0;
    } catch (...) {
    }
  }
  dispatcher.drop_handlers();
}

void Engine::throw_no_rank(Rank rank) const {
  throw Error(Status::invalid, "there is no rank " + std::to_string(rank) + " in a job of " +
                                   std::to_string(job.size()));
}

Target Engine::target_of(const RemoteSlice& remote) const {
  if (remote.version_ != protocol_version || !job.contains(remote.owner_)) {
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
