// The check `resources`: objects that are leaked, destroyed in the wrong order, or too small.
#pragma once

#include <map>

#include "adapter/diagnostics/explain/explanation.hpp"

namespace urnic::strict {

class Resources final : core::QueueObserver {
 public:
  explicit Resources(core::Nic& nic);
  Resources(const Resources&) = delete;

  // `noun` is a constant.
  void on_create(const void* object, std::string_view noun);
  // `function` has failed with EBUSY.
  void on_busy(const void* object, const char* function);
  // The program has destroyed it, or it is none of the program's.
  void forget(const void* object) { objects_.erase(object); }
  // It ends with its device context.
  void on_close(const void* object);
  // The process has exited with status 0.
  void on_exit();

  void on_registration(const core::Grant& grant);
  void on_region_end(const core::Grant& grant);
  // A receive is about to be posted to the QP's own queue.
  void on_receive(const core::QueuePair& qp);

 private:
  struct Object {
    std::string_view noun;
    trace::CallSite made_at;
    const char* refused_call = nullptr;
    trace::CallSite refused_at{};
  };

  using Registration = std::tuple<core::Domain, uint64_t, uint64_t>;

  void report_if_refused(const Object& object) const;
  void report_small_cq(const core::QueuePair& qp, const core::CompletionQueue& cq,
                       uint64_t owed) const;

  void on_send_posted(core::QueuePair& qp, uint64_t position, const core::SendWqe& wqe) override;
  void on_send_completed(core::QueuePair& qp, uint64_t position, const core::SendWqe& wqe,
                         core::Failure failure) override;
  void on_state_change(core::QueuePair& qp) override {
    if (qp.state() == IBV_QPS_RESET) on_destroy(qp);
  }
  void on_destroy(core::QueuePair& qp) override;
  void settle(const core::QueuePair& qp, uint32_t requests);

  core::Nic& nic_;
  const bool is_on_ = nic_.profile.checks(core::Check::resources);
  std::map<const void*, Object> objects_;
  std::map<Registration, uint32_t> registrations_;
  // The signalled requests that are outstanding, of each QP and for each CQ.
  std::map<const void*, uint32_t> signalled_;
};

}  // namespace urnic::strict
