#include "zerocopy/engine.hpp"

namespace urnic::zerocopy::detail {

Engine::Engine(Options chosen, std::unique_ptr<Device> opened, Roster met)
    : Core(std::move(chosen), std::move(opened), std::move(met)) {
  driver.start_helper([this] { return waves.advance(); });
}

bool Engine::is_idle() {
  return scheduler.ready_count() == 0 && !scheduler.has_deferred() && !driver.is_in_callback() &&
         inbox.is_empty() && broadcasts.is_idle() && network.is_idle();
}

void Engine::close() {
  if (!closed_) {
    driver.stop_helper();
    const Driver::Guard guard(driver);
    closed_ = true;
    scheduler.begin_closing();
    network.close();
    driver.work_until(
        [this] { return network.switchboard().is_empty() && !scheduler.has_deferred(); });
    network.fail_the_rest();
    device->stop_listening();
  }
  // Inside a callback, the others get their turn when it returns, or when the node is destroyed.
  if (driver.is_in_callback()) return;
  // A callback cannot keep the others from running, and has nobody to throw to.
  for (bool has_more = true; has_more;) {
    try {
      has_more = driver.deliver_ready() != 0;
    } catch (...) {
    }
  }
  inbox.drop_handlers();
}

void Engine::require_rank(Rank rank) const {
  if (roster.contains(rank)) return;
  throw Error(Status::invalid, "there is no rank " + std::to_string(rank) + " in a job of " +
                                   std::to_string(roster.size()));
}

Target Engine::target_of(const RemoteSlice& remote) const {
  if (remote.version_ != protocol_version || !roster.contains(remote.owner_)) {
    throw Error(Status::invalid, "the remote slice is empty, or not of this job");
  }
  return {remote.owner_, remote.id_, remote.offset_, remote.size_};
}

RemoteSlice Engine::remote_slice(uint64_t id, size_t size) const {
  RemoteSlice remote;
  remote.version_ = protocol_version;
  remote.owner_ = roster.rank;
  remote.id_ = id;
  remote.size_ = size;
  return remote;
}

}  // namespace urnic::zerocopy::detail
