// An open device, and what all the objects that are created on it have in common.
#pragma once

#include <infiniband/verbs.h>

#include <list>

#include "adapter/abi/verbs/call.hpp"
#include "adapter/abi/verbs/event_queue.hpp"
#include "adapter/abi/verbs/handle.hpp"

namespace urnic::verbs {

class Context;

using CopiesInProgress = std::vector<direct::CopyInProgress>;
// Called without the lock, so that a stopped peer holds up only this thread.
void await_copies(const CopiesInProgress& copies) noexcept;

class Object {
 public:
  // Whether a forked child can use its copy.
  static constexpr bool survives_fork = false;

  explicit Object(Context& context) : context_(context) {}
  Object(const Object&) = delete;
  virtual ~Object();

  Context& context() const { return context_; }
  runtime::Adapter& adapter() const;

  // Whether it can be destroyed once it has no users.
  virtual bool is_free() const { return true; }

  // Objects that depend on this one.
  uint32_t users = 0;
  // Events that the program has taken and not yet acknowledged.
  uint32_t unacknowledged = 0;

  // Linux finds an object by its `handle` field. Refuses with `code` if that has been overwritten.
  void require_handle(uint32_t field, std::string_view noun, int code) const;

 private:
  friend class Context;

  Context& context_;
  uint32_t kernel_handle_ = 0;
  std::list<std::unique_ptr<Object>>::iterator place_;
};

template <typename Made>
uint32_t kernel_handle_of(const Made& made) {
  if constexpr (requires { made.abi().handle; }) return made.abi().handle;
  if constexpr (requires { made.handle()->handle; }) return made.handle()->handle;
  return 0;
}

// Keeps an object from being destroyed.
template <typename Target>
class Use {
 public:
  Use() = default;
  explicit Use(Target* target) : target_(target) {
    if (target_ != nullptr) ++target_->users;
  }
  Use(Use&& other) noexcept : target_(std::exchange(other.target_, nullptr)) {}
  Use& operator=(Use&& other) noexcept {
    std::swap(target_, other.target_);
    return *this;
  }
  ~Use() {
    if (target_ != nullptr) --target_->users;
  }

  Target* get() const { return target_; }
  Target* operator->() const { return target_; }
  explicit operator bool() const { return target_ != nullptr; }

 private:
  Target* target_ = nullptr;
};

// A share of one of the adapter's limits, held for as long as its object lives.
class Quota {
 public:
  enum class Of : uint8_t { domains, regions, windows, cqs, srqs, address_handles, device_memory };

  Quota(Context& context, Of what, uint64_t amount = 1);
  Quota(const Quota&) = delete;
  ~Quota() { used_ -= amount_; }

 private:
  uint64_t& used_;
  uint64_t amount_;
};

class Context final : public Handle<Context, verbs_context>,
                      runtime::HealthListener,
                      runtime::Inspected {
 public:
  static constexpr std::string_view noun = "device context";

  explicit Context(runtime::SharedDomains::File file);
  // Destroys what the program has left, as the kernel does.
  ~Context();

  static Context& require(ibv_context* context);
  // Also refuses one whose adapter is abandoned.
  static Context& of(ibv_context* context);

  ibv_context* handle() const { return &abi().context; }
  runtime::Adapter& adapter() const { return *adapter_; }
  const core::Profile& profile() const { return adapter_->profile(); }
  std::shared_ptr<runtime::Adapter> share_adapter() const { return adapter_; }

  // A context that has seen a fatal error stays failed, even if its device comes back.
  bool has_failed() const { return has_failed_; }
  const runtime::SharedDomains::File& file() const { return file_; }
  // Refuses with EIO if it has failed.
  void require_working() const;

  template <typename Made, typename... Args>
  Made& create(Args&&... arguments) {
    require_working();
    auto object = std::make_unique<Made>(*this, std::forward<Args>(arguments)...);
    Made& made = *object;
    made.kernel_handle_ = kernel_handle_of(made);
    made.place_ = objects_.insert(objects_.begin(), std::move(object));
    if (strict::Auditor* auditor = adapter_->auditor())
      auditor->resources().on_create(static_cast<Object*>(&made), Made::noun);
    return made;
  }
  // Without `copies`, it waits under the lock for the peers' copies that use the object.
  void destroy(Object& object, CopiesInProgress* copies = nullptr);

  void raise(Object& object, const ibv_async_event& event) { events_.push({&object, event}); }
  bool take_event(ibv_async_event& event);

 private:
  friend class Object;

  struct Event {
    Object* object;  // Null for the port and the device.
    ibv_async_event abi;
  };

  void on_device_event(ibv_event_type event) override;
  void describe(snapshot::Snapshot& snapshot) const override {
    snapshot.async_descriptors.push_back(events_.descriptor());
  }

  EventQueue<Event> events_;
  runtime::SharedDomains::File file_;
  // Acquired after all that can fail, because it must not be dropped under the lock.
  std::shared_ptr<runtime::Adapter> adapter_;
  std::list<std::unique_ptr<Object>> objects_;  // Newest first.
  bool has_failed_ = adapter_->health().has_failed();
};

inline runtime::Adapter& Object::adapter() const { return context_.adapter(); }

// For posts and polls: the live object behind a handle, which must belong to this process.
template <typename Wanted>
[[gnu::always_inline]] inline Wanted& queue_of(const void* handle) {
  Wanted& object = Wanted::require(handle);
  object.adapter().enter();
  return object;
}

// The same for a verb that would go to the kernel.
template <typename Wanted>
Wanted& object_of(const void* handle) {
  runtime::Adapter::check_descriptors();
  Wanted& object = queue_of<Wanted>(handle);
  object.require_handle(kernel_handle_of(object), Wanted::noun, EINVAL);
  return object;
}

// The same, for an object that another object of `context` will use. Null stays null.
template <typename Wanted>
Wanted* optional_part(const Context& context, const void* handle) {
  if (handle == nullptr) return nullptr;
  Wanted& part = Wanted::require(handle);
  if (&part.context() != &context) {
    base::refuse(EINVAL, "the {} belongs to another device context", Wanted::noun);
  }
  part.require_handle(kernel_handle_of(part), Wanted::noun, EINVAL);
  return &part;
}

template <typename Wanted>
Wanted& part(const Context& context, const void* handle) {
  return *optional_part<Wanted>(context, &Wanted::require(handle).abi());
}

// Calls `attempt` under the lock until it returns 0. Any other result counts the events that the
// program has not acknowledged. Returns 0 or an errno value.
int await_acknowledgements(const char* function, std::string_view noun, const void* handle,
                           const std::function<uint32_t()>& attempt);

// Refuses an object in use, and waits until its events have been acknowledged. On an abandoned
// adapter it does nothing, and succeeds.
template <typename Destroyed>
int destroy_call(const char* function, const void* handle) noexcept {
  CopiesInProgress copies;
  const auto attempt = [&]() -> uint32_t {
    Destroyed& object = Destroyed::require(handle);
    runtime::Adapter::check_descriptors();
    if (object.adapter().is_abandoned() && !Destroyed::survives_fork) return 0;
    trace::select(object.adapter().settings().device);
    object.require_handle(kernel_handle_of(object), Destroyed::noun, ENOENT);
    if (object.users != 0) {
      if (strict::Auditor* auditor = object.adapter().auditor())
        auditor->resources().on_busy(static_cast<Object*>(&object), function);
      base::refuse(EBUSY, "the {} is still in use by {} other objects", Destroyed::noun,
                   object.users);
    }
    if constexpr (requires { object.prepare_to_destroy(); }) object.prepare_to_destroy();
    if (object.unacknowledged != 0) return object.unacknowledged;
    object.context().destroy(object, &copies);
    return 0;
  };
  // By reference, so that destroying needs no memory.
  const int status = await_acknowledgements(function, Destroyed::noun, handle, std::cref(attempt));
  await_copies(copies);
  return status;
}

// Each file adds its functions to the tables that verbs.h calls through.
void add_query_operations(verbs_context& operations);
void add_domain_operations(verbs_context& operations);
void add_memory_operations(verbs_context& operations);
void add_cq_operations(verbs_context& operations);
void add_srq_operations(verbs_context& operations);
void add_qp_operations(verbs_context& operations);
void add_post_operations(verbs_context& operations);

}  // namespace urnic::verbs
