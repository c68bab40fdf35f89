// Whether the port is up and the device works. It carries out what the fault plan, `urnic fault`
// and the real link do to them.
#pragma once

#include <set>

#include "adapter/core/host.hpp"
#include "adapter/diagnostics/faults/plan.hpp"
#include "adapter/transport/wire_transport.hpp"

namespace urnic::runtime {

// An open device context.
class HealthListener {
 public:
  virtual void on_device_event(ibv_event_type event) = 0;

 protected:
  ~HealthListener() = default;
};

class Health {
 public:
  // `plan` is what the transport applies. The items of `urnic fault` are added to it.
  Health(const base::Settings& settings, faults::Plan& plan, const core::Host& host, core::Nic& nic,
         transport::WireTransport& wire);

  std::set<HealthListener*> listeners;
  // Gets the events for the connection manager's ids.
  std::function<void(rdma_cm_event_type)> on_cm_event;

  bool port_is_up() const { return port_is_up_; }
  bool has_failed() const { return failed_by_plan_ || condition_.has_failed(); }
  bool is_removed() const { return condition_.is_removed != 0; }

  // Brings the device in line with the host's conditions.
  void obey(Qpn failed_qp);

  // Counts a request that is being posted, and marks it if it is one that must fail.
  void inspect(core::SendWqe& wqe) {
    if (!plan_.requests.empty()) [[unlikely]]
      fail_if_planned(wqe);
  }

 private:
  void fail_if_planned(core::SendWqe& wqe);
  void schedule_next_event();
  void apply(faults::DeviceEvent::Kind kind);

  void raise(ibv_event_type event) const;
  void update_link(std::string_view cause);
  void fail_device(std::string_view how, std::string_view cause);
  void fail_qps(Qpn wanted);
  void change_address();

  const base::Settings& settings_;
  const faults::Plan first_plan_;
  faults::Plan& plan_;
  const core::Host& host_;
  core::Nic& nic_;
  transport::WireTransport& wire_;
  core::Condition condition_;
  Time opened_at_;
  size_t next_event_ = 0;
  uint64_t requests_ = 0;
  bool port_is_up_ = true;
  bool is_down_by_plan_ = false;
  bool failed_by_plan_ = false;
  base::Timer timer_;
};

}  // namespace urnic::runtime
