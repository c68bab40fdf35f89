#include "adapter/runtime/health.hpp"

#include "adapter/diagnostics/log.hpp"
#include "adapter/diagnostics/trace/trace.hpp"
#include "base/error.hpp"

namespace urnic::runtime {

using Kind = faults::Mishap::Kind;

Health::Health(const faults::Plan& plan, nic::Nic& nic, WireTransport& wire)
    : plan_(plan), nic_(nic), wire_(wire), opened_at_(nic.agenda.now()), timer_(nic.agenda, [this] {
        suffer(plan_.mishaps[next_mishap_++].kind);
        await_next_mishap();
      }) {
  await_next_mishap();
}

void Health::await_next_mishap() {
  if (next_mishap_ == plan_.mishaps.size() || is_dead_) return;
  timer_.start_at(opened_at_ + plan_.mishaps[next_mishap_].after);
}

void Health::suffer(Kind kind) {
  constexpr std::array events{IBV_EVENT_PORT_ERR, IBV_EVENT_PORT_ACTIVE, IBV_EVENT_DEVICE_FATAL};
  trace::fault(std::array{"port-down", "port-up", "fatal"}[raw(kind)]);
  wire_.set_link(kind == Kind::port_up);
  for (nic::EventSink* listener : listeners) listener->raise(events[raw(kind)]);
  if (kind == Kind::port_down) {
    observe::tell("port down", "the port has gone down (IBV_EVENT_PORT_ERR), as --faults asked");
  }
  if (kind != Kind::fatal) return;
  observe::tell("fatal",
                "the device has failed (IBV_EVENT_DEVICE_FATAL), as --faults asked\n"
                "  every QP is now in the error state, and its requests were flushed");
  is_dead_ = true;
  nic_.for_each_qp([](nic::QueuePair& qp) {
    if (qp.state() != IBV_QPS_RESET) qp.enter_error();
  });
}

void Health::require_working() const {
  if (is_dead_) base::refuse(EIO, "the device has had the fatal error that --faults asked for");
}

void Health::fail_if_planned(nic::SendEntry& entry) {
  ++requests_;
  for (const faults::RequestFailure& planned : plan_.requests) {
    if (planned.nth != requests_) continue;
    entry.failure = nic::Failure::injected;
    entry.injected_status = static_cast<uint8_t>(planned.status);
  }
}

}  // namespace urnic::runtime
