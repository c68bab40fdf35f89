#include "adapter/runtime/health.hpp"

#include "adapter/diagnostics/log.hpp"
#include "adapter/diagnostics/trace/trace.hpp"
#include "base/error.hpp"

namespace urnic::runtime {

using Kind = faults::DeviceEvent::Kind;

Health::Health(const faults::Plan& plan, core::Nic& nic, transport::WireTransport& wire)
    : plan_(plan),
      nic_(nic),
      wire_(wire),
      opened_at_(nic.scheduler.now()),
      timer_(nic.scheduler, [this] {
        apply(plan_.device_events[next_event_++].kind);
        schedule_next_event();
      }) {
  schedule_next_event();
}

void Health::schedule_next_event() {
  if (next_event_ == plan_.device_events.size() || is_dead_) return;
  timer_.start_at(opened_at_ + plan_.device_events[next_event_].after);
}

void Health::apply(Kind kind) {
  constexpr std::array events{IBV_EVENT_PORT_ERR, IBV_EVENT_PORT_ACTIVE, IBV_EVENT_DEVICE_FATAL};
  trace::fault(std::array{"port-down", "port-up", "fatal"}[raw(kind)]);
  wire_.set_link(kind == Kind::port_up);
  for (core::EventSink* listener : listeners) listener->raise(events[raw(kind)]);
  if (kind == Kind::port_down) {
    log::report("port down", "the port has gone down (IBV_EVENT_PORT_ERR), as --faults asked");
  }
  if (kind != Kind::fatal) return;
  log::report("fatal",
              "the device has failed (IBV_EVENT_DEVICE_FATAL), as --faults asked\n"
              "  every QP is now in the error state, and its requests were flushed");
  is_dead_ = true;
  nic_.for_each_qp([](core::QueuePair& qp) {
    if (qp.state() != IBV_QPS_RESET) qp.enter_error();
  });
}

void Health::require_working() const {
  if (is_dead_) base::refuse(EIO, "the device has had the fatal error that --faults asked for");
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
