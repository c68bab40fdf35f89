#include "adapter/abi/verbs/context.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include "adapter/diagnostics/log.hpp"

namespace urnic::verbs {
namespace {

struct Limit {
  std::string_view of;
  uint64_t core::Profile::*most;
};

// By Quota::Of.
constexpr std::array<Limit, 7> limits{{
    {"protection domains (max_pd)", &core::Profile::max_pd},
    {"memory regions (max_mr)", &core::Profile::max_mr},
    {"memory windows (max_mw)", &core::Profile::max_mw},
    {"CQs (max_cq)", &core::Profile::max_cq},
    {"SRQs (max_srq)", &core::Profile::max_srq},
    {"address handles (max_ah)", &core::Profile::max_ah},
    {"bytes of device memory (max_dm_size)", &core::Profile::max_dm_size},
}};

static_assert(limits.size() == std::tuple_size_v<decltype(runtime::Adapter::quota_usage)>);

}  // namespace

Object::~Object() {
  if (strict::Auditor* auditor = adapter().auditor()) auditor->resources().on_close(this);
  context_.events_.withdraw([this](const Context::Event& event) { return event.object == this; });
}

void Object::require_handle(uint32_t field, std::string_view noun, int code) const {
  if (field == kernel_handle_) return;
  base::refuse(code, "the handle field of the {} was {:#x}, and has been overwritten with {:#x}",
               noun, kernel_handle_, field);
}

Quota::Quota(Context& context, Of what, uint64_t amount)
    : used_(context.adapter().quota_usage[raw(what)]), amount_(amount) {
  const Limit& limit = limits[raw(what)];
  const uint64_t most = context.profile().*limit.most;
  if (amount > most - used_) {
    base::refuse(ENOMEM, "this process has {} {}, and the limit is {}", used_, limit.of, most);
  }
  used_ += amount;
}

Context::Context(runtime::SharedDomains::File file)
    : file_(std::move(file)), adapter_(runtime::Adapter::acquire(file_->device())) {
  verbs_context& extended = abi();
  extended.sz = sizeof extended;
  extended.context.async_fd = events_.descriptor();
  extended.context.cmd_fd = file_->descriptor();
  extended.context.num_comp_vectors = static_cast<int>(std::max(sysconf(_SC_NPROCESSORS_CONF), 1L));
  extended.context.abi_compat = __VERBS_ABI_IS_EXTENDED;  // NOLINT(performance-no-int-to-ptr)
  for (const auto add :
       {add_query_operations, add_domain_operations, add_memory_operations, add_cq_operations,
        add_srq_operations, add_qp_operations, add_post_operations}) {
    add(extended);
  }
  adapter_->health().listeners.insert(this);
  adapter_->inspector().subjects.insert(this);
}

Context::~Context() {
  adapter_->health().listeners.erase(this);
  adapter_->inspector().subjects.erase(this);
  if (adapter_->health().listeners.empty()) adapter_->explainer().conclude();
  while (!objects_.empty()) {
    for (auto place = objects_.begin(); place != objects_.end();) {
      place =
          (*place)->users == 0 && (*place)->is_free() ? objects_.erase(place) : std::next(place);
    }
  }
  adapter_->shared_domains().forget(*file_);
  adapter_->progress().finish_call();
}

Context& Context::require(ibv_context* context) {
  const auto* start = reinterpret_cast<const std::byte*>(context);
  return Handle::require(context != nullptr ? start - offsetof(verbs_context, context) : nullptr);
}

Context& Context::of(ibv_context* context) {
  Context& found = require(context);
  runtime::Adapter::check_descriptors();
  found.adapter().enter();
  return found;
}

void Context::require_working() const {
  if (has_failed_)
    base::refuse(EIO,
                 "the device has had the fatal error that --faults or `urnic fault` asked for");
}

void Context::on_device_event(ibv_event_type event) {
  if (has_failed_) return;
  has_failed_ = event == IBV_EVENT_DEVICE_FATAL;
  events_.push({nullptr, {{.port_num = 1}, event}});
}

void await_copies(const CopiesInProgress& copies) noexcept {
  for (const direct::CopyInProgress& copy : copies) {
    const auto has_ended = [&] {
      const runtime::AdapterGuard guard;
      return !guard || copy.has_ended();
    };
    Time warn_at = std::chrono::steady_clock::now() + direct::stopped_copy_time;
    for (base::Backoff backoff; !has_ended(); backoff.wait()) {
      if (std::chrono::steady_clock::now() < warn_at) continue;
      warn_at = never;
      direct::warn_of_stopped_copy(copy.pid());
    }
  }
}

void Context::destroy(Object& object, CopiesInProgress* copies) {
  if (strict::Auditor* auditor = adapter_->auditor()) {
    auditor->resources().forget(&object);
    auditor->withdraw_poison_remark();
  }
  {
    const direct::ChannelSet::DeferredWaits deferred(adapter_->channels(), copies);
    objects_.erase(object.place_);
  }
  if (!adapter_->is_abandoned()) adapter_->progress().finish_call();
}

bool Context::take_event(ibv_async_event& event) {
  const std::optional<Event> next = events_.pop();
  if (!next) return false;
  if (next->object != nullptr) ++next->object->unacknowledged;
  event = next->abi;
  return true;
}

int await_acknowledgements(const char* function, std::string_view noun, const void* handle,
                           const std::function<uint32_t()>& attempt) {
  constexpr Duration sleep_time = 500us;
  constexpr int sleeps_before_report = 2s / sleep_time;
  for (int sleeps = 0;; sleeps = std::min(sleeps, sleeps_before_report) + 1) {
    uint32_t unacknowledged = 0;
    const int status = status_call(function, [&] {
      if (sleeps != 0) runtime::Inspector::note_destroy_wait({});
      unacknowledged = attempt();
      if (unacknowledged == 0) return;
      const std::string reason = base::format(
          "the program took {} from the {} at {}, and has not acknowledged {}\n"
          "  fix: call {} for each",
          explain::counted(unacknowledged, "event"), noun, handle,
          unacknowledged == 1 ? "it" : "them",
          noun == "rdma_cm_id" ? "rdma_ack_cm_event"
                               : (noun == "CQ" ? "ibv_ack_cq_events or ibv_ack_async_event"
                                               : "ibv_ack_async_event"));
      runtime::Inspector::note_destroy_wait(base::format("{}\n  {}", function, reason));
      if (sleeps != sleeps_before_report) return;
      log::report(function, base::format("{} has waited 2 s, and will go on waiting\n  {}",
                                         function, reason));
    });
    if (status != 0 || unacknowledged == 0) return status;
    const timespec length = to_timespec(sleep_time);
    syscall(SYS_nanosleep, &length, nullptr);
  }
}

}  // namespace urnic::verbs
