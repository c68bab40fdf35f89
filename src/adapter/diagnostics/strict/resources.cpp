#include "adapter/diagnostics/strict/resources.hpp"

namespace urnic::strict {
namespace {

// A program may register a buffer once for each of its connections.
constexpr uint32_t max_registrations_of_a_range = 64;
constexpr size_t max_leak_notes = 20;

explain::Explanation resource_finding(std::string headline, trace::CallSite site) {
  explain::Explanation explanation(std::move(headline));
  explanation.attribute_to(core::Check::resources);
  explanation.narrow_cause(site);
  return explanation;
}

}  // namespace

Resources::Resources(core::Nic& nic) : nic_(nic) {
  if (is_on_) nic.attach(*this);
}

void Resources::on_create(const void* object, std::string_view noun) {
  if (is_on_) objects_[object] = {noun, trace::current_call_site()};
}

void Resources::on_busy(const void* object, const char* function) {
  const auto found = objects_.find(object);
  if (found == objects_.end()) return;
  found->second.refused_call = function;
  found->second.refused_at = trace::current_call_site();
}

void Resources::report_if_refused(const Object& object) const {
  if (object.refused_call == nullptr) return;
  explain::Explanation explanation =
      resource_finding(base::format("{} failed with EBUSY, and the {} was never destroyed",
                                    object.refused_call, object.noun),
                       object.refused_at);
  explanation.add("other objects still used it; on hardware it stays until the device is closed");
  explanation.add(
      "fix: destroy QPs before their CQs and SRQ, CQs before their channel, and the PD last");
  explanation.add_site("called", object.refused_at);
  explanation.add_site("made", object.made_at);
  explanation.report(nic_);
}

void Resources::on_close(const void* object) {
  const auto closed = objects_.extract(object);
  try {
    if (closed) report_if_refused(closed.mapped());
  } catch (const std::bad_alloc&) {
    // Closing a device cannot fail.
  }
}

void Resources::on_exit() {
  std::map<std::pair<trace::CallSite, std::string_view>, uint64_t> leaks;
  for (const auto& [address, object] : std::exchange(objects_, {})) {
    report_if_refused(object);
    if (object.refused_call == nullptr) ++leaks[{object.made_at, object.noun}];
  }
  size_t notes = 0;
  for (const auto& [kind, count] : leaks) {
    const std::array sites{findings::Site{"made", kind.first}};
    if (findings::is_suppressed(core::Check::resources, sites) || ++notes > max_leak_notes)
      continue;
    findings::publish(findings::Kind::note, core::Check::resources,
                      base::format("leak/{}/{}", raw(kind.first), kind.second),
                      base::format("{} {} never destroyed", explain::counted(count, kind.second),
                                   count == 1 ? "was" : "were"),
                      sites);
  }
}

void Resources::on_registration(const core::Grant& grant) {
  if (!is_on_) return;
  uint32_t& count = registrations_[{grant.domain, grant.host, grant.length}];
  uint32_t qps = 0;
  if (++count % max_registrations_of_a_range != 0) return;
  nic_.for_each_qp([&](const core::QueuePair&) { ++qps; });
  if (count <= 2 * qps) return;
  const trace::CallSite site = trace::current_call_site();
  explain::Explanation explanation =
      resource_finding(base::format("the same {} at {:#x} are now registered {} times",
                                    explain::counted(grant.length, "byte"), grant.host, count),
                       site);
  explanation.add("hardware takes that until its keys or `ulimit -l` run out");
  explanation.add("fix: register the buffer once, or deregister it after each use");
  explanation.add_site("registered", site);
  explanation.report(nic_);
}

void Resources::on_region_end(const core::Grant& grant) {
  const auto found = registrations_.find({grant.domain, grant.host, grant.length});
  if (found != registrations_.end() && --found->second == 0) registrations_.erase(found);
}

void Resources::report_small_cq(const core::QueuePair& qp, const core::CompletionQueue& cq,
                                uint64_t owed) const {
  const trace::CallSite site = trace::current_call_site();
  explain::Explanation explanation = resource_finding(
      base::format("a CQ of QP {:#x} is too small: it has room for {}, and {} may come before the "
                   "next poll",
                   raw(qp.number()), explain::counted(cq.capacity(), "completion"), owed),
      site);
  explanation.add("hardware rounds the size up, and overruns only when the program falls behind");
  explanation.add("fix: make the CQ as large as all the queues that complete on it");
  explanation.add_site("posted", site);
  explanation.report(nic_, qp.number());
}

void Resources::on_receive(const core::QueuePair& qp) {
  if (!is_on_ || qp.shares_receives() || qp.receives()->size() == qp.receives()->depth()) return;
  const uint64_t owed = qp.receives()->size() + 1;
  if (owed > qp.receive_cq()->capacity()) report_small_cq(qp, *qp.receive_cq(), owed);
}

void Resources::on_send_posted(core::QueuePair& qp, uint64_t /*position*/,
                               const core::SendWqe& wqe) {
  if (!wqe.signalled) return;
  const core::CompletionQueue& cq = *qp.send_cq();
  ++signalled_[&qp];
  const uint64_t owed = ++signalled_[&cq] + cq.size();
  if (owed > cq.capacity()) report_small_cq(qp, cq, owed);
}

void Resources::settle(const core::QueuePair& qp, uint32_t requests) {
  for (const void* owner : std::array<const void*, 2>{&qp, qp.send_cq()}) {
    const auto found = signalled_.find(owner);
    if (found != signalled_.end() && (found->second -= requests) == 0) signalled_.erase(found);
  }
}

void Resources::on_send_completed(core::QueuePair& qp, uint64_t /*position*/,
                                  const core::SendWqe& wqe, core::Failure /*failure*/) {
  if (wqe.signalled) settle(qp, 1);
}

void Resources::on_destroy(core::QueuePair& qp) {
  if (const auto found = signalled_.find(&qp); found != signalled_.end()) settle(qp, found->second);
}

}  // namespace urnic::strict
