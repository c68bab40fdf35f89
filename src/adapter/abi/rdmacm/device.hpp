// The device context that librdmacm opens for itself and keeps, and the listeners on it.
#pragma once

#include <set>

#include "adapter/abi/verbs/context.hpp"

namespace urnic::rdmacm {

class Id;

class Device final : cm::Listeners {
 public:
  // Needs the lock. A forked child gets a new one.
  static Device& get();

  ibv_context* context() const { return context_; }
  runtime::Adapter& adapter() const { return *adapter_; }
  // For QPs that are created without a protection domain.
  ibv_pd* default_pd();

  std::set<Id*> listeners;

 private:
  Device();

  Id* listener_for(const cm::Route& route, ibv_qp_type type) const;
  cm::Verdict consider(const cm::Route& route, ibv_qp_type type) override;
  void on_request(std::unique_ptr<cm::Connection> connection, const cm::Route& route,
                  const cm::ConnParam& request) override;

  ibv_context* context_;
  std::shared_ptr<runtime::Adapter> adapter_;
  ibv_pd* default_pd_ = nullptr;
};

}  // namespace urnic::rdmacm
