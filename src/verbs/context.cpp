#include "verbs/context.hpp"

#include <sys/syscall.h>
#include <unistd.h>

namespace urnic::verbs {
namespace {

struct Limit {
  std::string_view of;
  uint64_t most;
};

// By Allowance::Of.
constexpr std::array<Limit, 7> limits{{
    {"protection domains", nic::limits::domains},
    {"memory regions", nic::limits::regions},
    {"memory windows", nic::limits::windows},
    {"CQs", nic::limits::completion_queues},
    {"SRQs", nic::limits::shared_receive_queues},
    {"address handles", nic::limits::address_handles},
    {"bytes of device memory", nic::limits::device_memory_bytes},
}};

// The limits hold for the whole process. A forked child starts afresh.
uint64_t& usage(const runtime::Adapter& adapter, Allowance::Of what) {
  static const runtime::Adapter* counted = nullptr;
  static std::array<uint64_t, limits.size()> used{};
  if (std::exchange(counted, &adapter) != &adapter) used = {};
  return used[raw(what)];
}

}  // namespace

Object::~Object() {
  context_.events_.withdraw([this](const Context::Event& event) { return event.object == this; });
}

Allowance::Allowance(Context& context, Of what, uint64_t amount)
    : used_(usage(context.adapter(), what)), amount_(amount) {
  const Limit& limit = limits[raw(what)];
  if (amount > limit.most - used_) {
    base::refuse(ENOMEM, "this process has {} {}, and the limit is {}", used_, limit.of,
                 limit.most);
  }
  used_ += amount;
}

Context::Context() : adapter_(runtime::Adapter::acquire()) {
  verbs_context& extended = abi();
  extended.sz = sizeof extended;
  extended.context.async_fd = events_.descriptor();
  // There is no kernel to command, but programs expect a descriptor that they can duplicate.
  extended.context.cmd_fd = events_.descriptor();
  extended.context.num_comp_vectors = static_cast<int>(std::max(sysconf(_SC_NPROCESSORS_CONF), 1L));
  extended.context.abi_compat = __VERBS_ABI_IS_EXTENDED;  // NOLINT(performance-no-int-to-ptr)
  for (const auto add :
       {add_query_operations, add_domain_operations, add_memory_operations, add_cq_operations,
        add_srq_operations, add_qp_operations, add_post_operations}) {
    add(extended);
  }
  adapter_->health().listeners.insert(this);
}

Context::~Context() {
  adapter_->health().listeners.erase(this);
  while (!objects_.empty()) {
    for (auto place = objects_.begin(); place != objects_.end();) {
      place =
          (*place)->users == 0 && (*place)->is_free() ? objects_.erase(place) : std::next(place);
    }
  }
  adapter_->progress().finish_call();
}

Context& Context::require(ibv_context* context) {
  const auto* start = reinterpret_cast<const std::byte*>(context);
  return Handle::require(context != nullptr ? start - offsetof(verbs_context, context) : nullptr);
}

Context& Context::of(ibv_context* context) {
  Context& found = require(context);
  found.require_own();
  return found;
}

void Context::refuse_inherited() {
  base::refuse(EIO, "this handle belongs to the parent process; after fork, open the device anew");
}

void Context::destroy(Object& object) {
  objects_.erase(object.place_);
  if (!adapter_->inherited()) adapter_->progress().finish_call();
}

bool Context::take_event(ibv_async_event& event) {
  const std::optional<Event> next = events_.pop();
  if (!next) return false;
  if (next->object != nullptr) ++next->object->unacknowledged;
  event = next->abi;
  return true;
}

int await_acknowledgements(const char* function, const std::function<uint32_t()>& attempt) {
  constexpr Duration nap = 500us;
  constexpr int naps_before_telling = 2s / nap;
  for (int naps = 0;; naps = std::min(naps, naps_before_telling) + 1) {
    uint32_t owed = 0;
    const int status = status_call(function, [&] {
      owed = attempt();
      if (owed != 0 && naps == naps_before_telling && !base::Settings::from_environment().quiet) {
        base::say(base::format(
            "{} is waiting until the program acknowledges {} events that it took from this object",
            function, owed));
      }
    });
    if (status != 0 || owed == 0) return status;
    const timespec length = to_timespec(nap);
    syscall(SYS_nanosleep, &length, nullptr);
  }
}

}  // namespace urnic::verbs
