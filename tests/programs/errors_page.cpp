// Prints docs/errors.md from the failure table.
#include <iostream>

#include "adapter/core/failure.hpp"
#include "adapter/core/names.hpp"
#include "adapter/core/responder.hpp"
#include "base/text.hpp"

namespace urnic::core {
namespace {

constexpr std::string_view introduction = R"(# Errors

<!-- Made from src/adapter/core/failure.cpp: build/release/tests/errors_page > docs/errors.md -->

The row's number is the `vendor_err` of a failed completion. Where the peer is on another host, the
requester knows only its NAK, and gets one of rows 29 to 31. [Explanations](explanations.md) says
when urnic prints a failure.

The tables describe RC and XRC. On UC and UD, a requester's own failure leaves its QP in SQE, and
the requester hears nothing from the responder. A responder there drops the message and carries on,
unless its own receive is at fault: rows 22 and 23 fail the QP. With row 21 the receive serves the next
message, or fails if it came from an SRQ.

On [iWARP](iwarp.md#what-differs) a NAK is a Terminate. If the request has completed by then, the
requester gets the responder's event instead of the status.

Statuses lack their `IBV_WC_`, and events their `IBV_EVENT_`.
)";

constexpr std::array<std::string_view, 7> blocks{
    "descriptor rings", "QP table", "key table", "DMA engine", "CQ", "retry timer", "RX parser"};
constexpr std::array<std::string_view, 6> scopes{"nothing more",       "the message",
                                                 "the requester's QP", "both QPs",
                                                 "the CQ and its QPs", "the attempt"};

std::string cause_and_fix(const FailureRow& row) {
  if (row.fix.empty()) return std::string(row.cause);
  return base::format("{}. Fix: {}{}{}", row.cause, row.fix,
                      row.cm_fix.empty() ? "" : ". With `rdma_cm`: ", row.cm_fix);
}

std::string_view outcome_of(const FailureRow& row) {
  if (row.nak == Nak::not_ready) return "retried";
  return row.block == Block::retry_timer ? "fatal after retries" : "fatal";
}

std::string what_responder_sees(const FailureRow& row) {
  if (row.nak == Nak::none || row.nak == Nak::not_ready) return "nothing";
  const ibv_event_type event = event_for(row.failure);
  const std::string_view name = event == IBV_EVENT_QP_ACCESS_ERR ? "QP_ACCESS_ERR"
                                : event == IBV_EVENT_QP_REQ_ERR  ? "QP_REQ_ERR"
                                                                 : "QP_FATAL";
  return base::format("`{}` on a receive that was taken, or else `{}`",
                      status_names[row.receiver_status], name);
}

void print_page() {
  std::cout
      << introduction << "\n## Requests\n\n"
      << "| Row | Cause | Checked in | Outcome | Ends | The requester sees | The responder sees |\n"
      << "|---|---|---|---|---|---|---|\n";
  for (const FailureRow& row : failure_table().subspan(1)) {
    if (!row.event.empty()) continue;
    std::string status = base::format("`{}`", status_names[row.requester_status]);
    if (row.nak == Nak::not_ready) status = "a wait, and row 11 once `rnr_retry` is used up";
    if (row.failure == Failure::injected) status = "the planned status";
    std::cout << base::format(
        "| {} | {} | {} {} | {} | {} | {} | {} |\n", raw(row.failure), cause_and_fix(row),
        row.nak == Nak::none ? "requester's" : "responder's", blocks[raw(row.block)],
        outcome_of(row), scopes[raw(row.scope)], status, what_responder_sees(row));
  }
  std::cout << "\n## Without a completion\n\nNone of these is retried further.\n\n| Row | Cause | "
               "Checked in | Ends | The program sees "
               "|\n|---|---|---|---|---|\n";
  for (const FailureRow& row : failure_table()) {
    if (row.event.empty()) continue;
    std::cout << base::format(
        "| {} | {} | {} | {} | {} |\n", raw(row.failure), cause_and_fix(row),
        row.scope == Scope::connecting ? "connection manager" : blocks[raw(row.block)],
        scopes[raw(row.scope)], row.event);
  }
}

}  // namespace
}  // namespace urnic::core

int main() { urnic::core::print_page(); }
