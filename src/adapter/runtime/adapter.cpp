#include "adapter/runtime/adapter.hpp"

#include <sys/prctl.h>

#include <mutex>

#include "adapter/core/guarded_memory.hpp"
#include "adapter/diagnostics/log.hpp"
#include "adapter/diagnostics/trace/trace.hpp"
#include "adapter/transport/iwarp/iwarp_transport.hpp"
#include "adapter/transport/path_selector.hpp"
#include "adapter/transport/roce/roce_transport.hpp"
#include "base/error.hpp"

namespace urnic::runtime {
namespace {

// Never destroyed: the program's threads may use the adapter while it exits.
std::weak_ptr<Adapter>& current() {
  static auto* const adapter = new std::weak_ptr<Adapter>;
  return *adapter;
}

Adapter* latest = nullptr;

// exit() ends its thread's objects before it runs any handler. Those may join other threads, which
// must not wait for a lock that the exiting thread holds.
struct ThreadExit {
  ~ThreadExit() { adapter_lock.abandon_own_locks(); }
};

// A signal handler that has interrupted a verb forks without the lock.
thread_local bool is_locked_for_fork = false;

uint16_t arbitrary_qp_index() {
  return static_cast<uint16_t>(std::chrono::steady_clock::now().time_since_epoch() / 1us);
}

std::unique_ptr<transport::WireTransport> transport_on(const transport::Parts& parts) {
  if (parts.settings.transport == Transport::iwarp)
    return std::make_unique<iwarp::IwarpTransport>(parts);
  return std::make_unique<roce::RoceTransport>(parts);
}

core::Host host_for(const base::Settings& settings) {
  core::Host host(settings);
  host.limit_mtu(static_cast<uint32_t>(core::Profile(settings).max_mtu));
  return host;
}

}  // namespace

std::shared_ptr<Adapter> Adapter::acquire() {
  static thread_local const ThreadExit thread_exit;
  std::shared_ptr<Adapter> adapter = current().lock();
  if (adapter) return adapter;

  static std::once_flag once;
  std::call_once(once, [] {
    pthread_atfork(before_fork, on_fork_in_parent, on_fork_in_child);
    on_exit(on_process_exit, nullptr);
  });
  core::guard_against_faults(log::print_deferred);
  adapter_lock.make_shard_locks();
  adapter = std::make_shared<Adapter>();
  current() = adapter;
  latest = adapter.get();
  return adapter;
}

Adapter::Adapter()
    : settings_(base::Settings::from_environment()),
      plan_(faults::load_plan(settings_.faults, settings_.transport)),
      host_(host_for(settings_)),
      scheduler_([] { return std::chrono::steady_clock::now(); }),
      membership_(settings_, scheduler_, poller_),
      keys_(
          membership_.shared_state().keys.data(),
          [this](Key key) { channels_.wait_for_copies({.key = key}); }, membership_.slot()),
      nic_(scheduler_, membership_.shared_state().statistics, keys_, membership_.slot(),
           arbitrary_qp_index(), core::Profile(settings_)),
      explainer_(nic_, host_, membership_.shared_state(), membership_),
      auditor_(profile().is_strict() ? std::make_unique<strict::Auditor>(nic_, explainer_.posts())
                                     : nullptr),
      ports_(membership_),
      transport_(
          transport_on({settings_, plan_, host_, nic_, poller_, membership_, ports_, channels_})),
      health_(plan_, nic_, *transport_),
      progress_(nic_, poller_, *transport_, channels_, membership_,
                [this] { on_descriptors_closed(); }) {
  for (const Address& gid : host_.gids()) nic_.addresses[gid.family()] = gid;
  nic_.lid = host_.lid();
  trace::start(settings_, host_.address(Family::ipv4), host_.address(Family::ipv6),
               core::guarded_copy);
  if (trace::on()) nic_.attach(tracer_);
  if (settings_.no_short_path || !settings_.faults.empty()) nic_.has_short_path = false;
  nic_.has_shards = nic_.has_short_path && AdapterLock::allows_shards();
  // Under Yama only ancestors may attach to our memory, unless we say otherwise.
  if (!settings_.forces_wire()) prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
}

void Adapter::connect(core::QueuePair& qp) {
  adapter_lock.use_shards(nic_.shards_used());
  qp.attach(std::make_unique<transport::PathSelector>(qp, *transport_, channels_,
                                                      membership_.shared_state(), membership_));
}

void Adapter::on_process_exit(int status, void* /*unused*/) {
  // The exiting thread may be in a signal handler, and hold the lock itself.
  if (!adapter_lock.try_lock_for(100ms)) return;
  check_descriptors();
  const std::shared_ptr<Adapter> adapter = current().lock();
  if (adapter) adapter->transport_->flush_at_exit();
  // After a failure, the log prints its deferred reports itself.
  if (adapter && status == 0) adapter->explainer_.conclude();
  adapter_lock.unlock();
}

void Adapter::abandon(const char* why) {
  abandonment_ = why;
  adapter_lock.abandon_shards();
  static auto* const kept = new std::vector<std::shared_ptr<Adapter>>;
  kept->push_back(std::exchange(current(), {}).lock());
}

void Adapter::refuse_abandoned() const {
  base::refuse(EIO, "{}; open the device anew", abandonment_);
}

void Adapter::check_descriptors() {
  // Only a thread without the lock drops a last reference, and its adapter's destructor then waits
  // for the lock. So the adapter lasts, and this takes no reference that could become the last.
  if (!current().expired() && !latest->membership_.has_descriptors())
    latest->on_descriptors_closed();
}

void Adapter::on_descriptors_closed() {
  progress_.abandon();
  if (is_abandoned()) return;
  base::Descriptor::disown_all();
  membership_.shared_state().mark_abandoned();
  trace::forget();
  abandon("the program has closed the descriptors behind this handle");
}

void Adapter::before_fork() {
  is_locked_for_fork = adapter_lock.lock();
  if (!is_locked_for_fork) return;
  check_descriptors();
  direct::SharedRegions::before_fork();
}

void Adapter::on_fork_in_parent() {
  if (!is_locked_for_fork) return;
  direct::SharedRegions::after_fork_in_parent();
  adapter_lock.unlock();
}

// The child has neither the thread nor the shared memory. It closes the sockets, by which peers
// tell that the parent is alive.
void Adapter::on_fork_in_child() {
  if (!is_locked_for_fork) return;
  direct::SharedRegions::after_fork_in_child();
  if (const std::shared_ptr<Adapter> adapter = current().lock()) {
    adapter->abandon("this handle belongs to the parent process");
    adapter->poller_.abandon();
    adapter->transport_->abandon();
    adapter->membership_.abandon();
    adapter->shared_regions_.abandon();
  }
  trace::forget();
  log::reset_after_fork();
  adapter_lock.unlock();
}

}  // namespace urnic::runtime
