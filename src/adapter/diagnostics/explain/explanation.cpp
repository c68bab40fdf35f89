#include "adapter/diagnostics/explain/explanation.hpp"

#include "adapter/core/operations.hpp"
#include "adapter/diagnostics/log.hpp"

namespace urnic::explain {

bool Explanation::was_reported() const { return log::was_reported(cause_); }

bool Explanation::report(core::Nic& nic, Qpn qp) const {
  if (check_) {
    if (findings::is_suppressed(*check_, sites_)) return false;
    nic.counters.add(core::Counter::strict_findings);
    findings::publish(findings::Kind::finding, *check_, cause_, text_, sites_, qp);
  } else if (!was_reported()) {
    std::string text = text_;
    for (const auto& [what, site] : sites_)
      text += base::format("\n  {} at {}", what, describe(site));
    log::report(cause_, text, qp);
  }
  return true;
}

const FieldNames& field_names(const core::QueuePair& qp) {
  static constexpr FieldNames of_verbs{
      "max_rd_atomic", "max_dest_rd_atomic", "retry_cnt", "rnr_retry", "timeout", "path_mtu"};
  static constexpr FieldNames of_cm{
      "initiator_depth", "responder_resources",        "retry_count",
      "rnr_retry_count", "RDMA_OPTION_ID_ACK_TIMEOUT", "the path MTU"};
  return qp.is_set_by_cm ? of_cm : of_verbs;
}

std::string counted(uint64_t count, std::string_view noun) {
  return base::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string in_words(Duration duration) {
  if (duration < 1ms) return base::format("{} us", duration / 1us);
  if (duration < 1s) return base::format("{} ms", duration / 1ms);
  return base::format("{:.1f} s", std::chrono::duration<double>(duration).count());
}

std::string names_of_rights(uint32_t rights, std::string_view prefix) {
  constexpr std::array<std::pair<uint32_t, std::string_view>, 7> all{{
      {IBV_ACCESS_LOCAL_WRITE, "LOCAL_WRITE"},
      {IBV_ACCESS_REMOTE_WRITE, "REMOTE_WRITE"},
      {IBV_ACCESS_REMOTE_READ, "REMOTE_READ"},
      {IBV_ACCESS_REMOTE_ATOMIC, "REMOTE_ATOMIC"},
      {IBV_ACCESS_MW_BIND, "MW_BIND"},
      {core::access_flush_global, "FLUSH_GLOBAL"},
      {core::access_flush_persistent, "FLUSH_PERSISTENT"},
  }};
  std::string names;
  for (const auto& [bit, name] : all) {
    if ((rights & bit) != 0)
      names += base::format("{}{}{}", names.empty() ? "" : " | ", prefix, name);
  }
  return names.empty() ? "no rights" : names;
}

std::string_view name_of(Service service) {
  constexpr std::array<std::string_view, 4> names{"RC", "UC", "UD", "XRC"};
  return raw(service) < names.size() ? names[raw(service)] : "unknown";
}

std::string name_of(const core::QueuePair& qp, const core::SendWqe& wqe) {
  std::string_view work =
      std::holds_alternative<core::Bind>(wqe.work) ? "BIND" : "LOCAL INVALIDATE";
  if (const auto* request = std::get_if<Request>(&wqe.work))
    work = core::row_of(request->operation).name;
  return base::format("{} (wr_id {}) on QP {:#x}", work, wqe.wr_id, raw(qp.number()));
}

}  // namespace urnic::explain
