#include "adapter/runtime/health.hpp"

#include "adapter/diagnostics/log.hpp"
#include "adapter/diagnostics/trace/trace.hpp"
#include "base/error.hpp"
#include "fabric/protocol.hpp"

namespace urnic::runtime {

using Kind = faults::DeviceEvent::Kind;

Health::Health(const base::Settings& settings, faults::Plan& plan, const core::Host& host,
               core::Nic& nic, transport::WireTransport& wire)
    : settings_(settings),
      first_plan_(plan),
      plan_(plan),
      host_(host),
      nic_(nic),
      wire_(wire),
      condition_(host.condition()),
      opened_at_(nic.scheduler.now()),
      port_is_up_(condition_.is_up()),
      timer_(nic.scheduler, [this] {
        apply(plan_.device_events[next_event_++].kind);
        schedule_next_event();
      }) {
  schedule_next_event();
}

void Health::schedule_next_event() {
  if (next_event_ == plan_.device_events.size() || failed_by_plan_) return;
  timer_.start_at(opened_at_ + plan_.device_events[next_event_].after);
}

void Health::apply(Kind kind) {
  constexpr std::string_view cause = "as --faults asked";
  is_down_by_plan_ = kind == Kind::port_down;
  failed_by_plan_ = kind == Kind::fatal;
  update_link(cause);
  if (failed_by_plan_) fail_device("failed", cause);
}

void Health::obey(Qpn failed_qp) {
  constexpr std::string_view cause = "as `urnic fault` asked";
  const core::Condition before = std::exchange(condition_, host_.condition());
  plan_ = first_plan_;
  plan_.add(condition_.plan_text(), std::nullopt);
  update_link(condition_.link_is_down != 0 ? "with the link of its interface" : cause);
  // A new daemon counts from 0 again.
  if (condition_.failures != before.failures && condition_.failures != 0) {
    // The ids go first, or an iWARP QP that fails would disconnect its own.
    if (is_removed() && on_cm_event) on_cm_event(RDMA_CM_EVENT_DEVICE_REMOVAL);
    fail_device(is_removed() ? "been removed" : "failed", cause);
  }
  if (condition_.address != before.address) change_address();
  if (condition_.address != before.address ||
      condition_.gids_have_moved != before.gids_have_moved) {
    trace::fault("gid-change");
    raise(IBV_EVENT_GID_CHANGE);
  }
  if (failed_qp != Qpn{}) fail_qps(failed_qp);
}

void Health::raise(ibv_event_type event) const {
  for (HealthListener* listener : listeners) listener->on_device_event(event);
}

void Health::update_link(std::string_view cause) {
  using transport::LinkState;
  const bool is_up = condition_.is_up() && !is_down_by_plan_ && !failed_by_plan_;
  const bool is_faulty = !settings_.faults.empty() || plan_.harms_packets();
  wire_.set_link(!is_up ? LinkState::down : (is_faulty ? LinkState::faulty : LinkState::sound));
  nic_.set_impaired(!is_up || is_faulty);
  // A device that fails raises only its fatal event.
  if (std::exchange(port_is_up_, is_up) == is_up || has_failed()) return;
  trace::fault(is_up ? "port-up" : "port-down");
  raise(is_up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
  if (is_up) return;
  log::report(base::format("port down/{}", settings_.device),
              base::format("the port of {} has gone down (IBV_EVENT_PORT_ERR), {}",
                           settings_.device_name(), cause));
}

void Health::fail_device(std::string_view how, std::string_view cause) {
  trace::fault("fatal");
  raise(IBV_EVENT_DEVICE_FATAL);
  log::report(base::format("fatal/{}", settings_.device),
              base::format("the device {} has {} (IBV_EVENT_DEVICE_FATAL), {}\n"
                           "  every QP is now in the error state, and its requests were flushed",
                           settings_.device_name(), how, cause));
  nic_.for_each_qp([](core::QueuePair& qp) {
    if (qp.state() != IBV_QPS_RESET) qp.enter_error();
  });
}

void Health::fail_qps(Qpn wanted) {
  nic_.for_each_qp([wanted](core::QueuePair& qp) {
    const bool is_working = qp.state() != IBV_QPS_RESET && qp.state() != IBV_QPS_ERR;
    if (!is_working || (wanted != fabric::all_qps && wanted != qp.number())) return;
    trace::fault("qp-error", qp.number());
    log::report("qp-error",
                base::format("QP {:#x} is now in the error state (IBV_EVENT_QP_FATAL), as `urnic "
                             "fault` asked",
                             raw(qp.number())),
                qp.number());
    qp.raise(IBV_EVENT_QP_FATAL);
    qp.enter_error();
  });
}

void Health::change_address() {
  const Address address = host_.address(Family::ipv4).value_or(Address{});
  const Address old = std::exchange(nic_.addresses[Family::ipv4], address);
  nic_.for_each_qp([&](core::QueuePair& qp) {
    if (old != address && qp.path().destination == old) qp.note_stale_address();
  });
  if (on_cm_event) on_cm_event(RDMA_CM_EVENT_ADDR_CHANGE);
}

void Health::fail_if_planned(core::SendWqe& wqe) {
  ++requests_;
  for (const faults::RequestFailure& planned : plan_.requests) {
    if (planned.nth != requests_) continue;
    wqe.failure = core::Failure::injected;
    wqe.injected_status = static_cast<uint8_t>(planned.status);
  }
}

}  // namespace urnic::runtime
