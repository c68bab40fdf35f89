#include "adapter/diagnostics/strict/access_checks.hpp"

#include "adapter/core/operations.hpp"

// Defined only in a program built with AddressSanitizer.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" [[gnu::weak, gnu::visibility("default")]] void* __asan_region_is_poisoned(void* start,
                                                                                     size_t size);
extern "C" [[gnu::weak, gnu::visibility("default")]] void __asan_report_error(
    void* pc, void* frame, void* stack, void* address, int is_write, size_t size);
// NOLINTEND(bugprone-reserved-identifier)

namespace urnic::strict {
namespace {

using explain::Explanation;

Explanation about(const std::string& name, bool writes, base::Range bytes, std::string_view what) {
  Explanation explanation(base::format("{} {} {} at {:#x}, {}", name, writes ? "writes" : "reads",
                                       explain::counted(bytes.size(), "byte"), bytes.begin, what));
  explanation.attribute_to(core::Check::stale_memory);
  return explanation;
}

Explanation explain_hazard(const std::string& name, bool writes, base::Range bytes,
                           const Hazard& hazard) {
  // What the bytes are, why hardware lets it pass, and the fix.
  static constexpr std::array<std::array<std::string_view, 3>, 4> texts{{
      {"which the program has freed",
       "hardware knows nothing of free(), and uses whatever malloc has put there since",
       "free a buffer only after its last request has completed, and deregister it first"},
      {"through a key that is older than the pages there",
       "hardware goes on using the pages that it pinned, which the program can no longer see",
       "deregister before the memory is freed or unmapped; a cache of registrations must do so "
       "too"},
      {"past the end of their allocation",
       "hardware checks only the region's bounds, and uses whatever follows on the heap",
       "register no more than was allocated"},
      {"on the stack of a function that has returned",
       "hardware uses whatever later calls have put there",
       "wait for the completion and deregister before returning, or take the buffer from the heap"},
  }};
  const auto& [what, on_hardware, fix] = texts[raw(hazard.kind)];
  Explanation explanation = about(name, writes, bytes, what);
  if (hazard.kind == Hazard::Kind::past_block)
    explanation.add("the region starts with a block of at most {} bytes", hazard.block_bytes);
  if (hazard.kind == Hazard::Kind::unmapped)
    explanation.add("{} has taken the region's pages away since it was registered", hazard.call);
  explanation.add("{}", on_hardware);
  explanation.add("fix: {}", fix);
  explanation.narrow_cause(hazard.kind);
  explanation.narrow_cause(hazard.registered_at);
  return explanation;
}

}  // namespace

const fabric::SharedHeader* local_peer_of(const core::QueuePair& qp, fabric::LocalPeers& peers) {
  if (qp.service() == Service::ud || qp.path().reach != Path::Reach::this_host ||
      qp.peer() == Qpn{})
    return nullptr;
  const fabric::PeerStatePtr& peer = peers.datagram_peer(slot_of(qp.peer()));
  return peer ? peer->operator->() : nullptr;
}

AccessChecks::AccessChecks(core::Nic& nic, explain::PostTable& posts, fabric::SharedHeader& own,
                           fabric::LocalPeers& peers)
    : nic_(nic), posts_(posts), own_(own), peers_(peers) {
  if (!nic.profile.checks(core::Check::stale_memory)) return;
  space_ = &AddressSpace::get();
  nic.attach(*this);
}

void AccessChecks::on_registration(const core::KeyEntry& region) const {
  if (space_ != nullptr) space_->add(region, trace::current_call_site());
}

void AccessChecks::on_region_end(const core::KeyEntry& region) const {
  if (space_ != nullptr) space_->remove(region);
}

trace::StackFrame AccessChecks::frame_of(std::span<const ibv_sge> sges) const {
  for (const ibv_sge& sge : sges) {
    if (space_ != nullptr && sge.length != 0 && trace::is_on_own_stack(sge.addr))
      return trace::frame_holding(sge.addr);
  }
  return {};
}

bool AccessChecks::report(const Access& access, base::Range bytes, const Hazard& hazard) const {
  Explanation explanation = explain_hazard(access.name(), access.writes, bytes, hazard);
  explanation.add_site("posted", access.note.site);
  explanation.add_site("registered", hazard.registered_at);
  if (hazard.ended_at.front() != 0) {
    explanation.add_site(hazard.kind == Hazard::Kind::freed ? "freed" : "unmapped",
                         trace::site_of(hazard.ended_at));
  }
  return explanation.report(nic_, access.qp);
}

void AccessChecks::tell_address_sanitizer(const Access& access, const core::KeyEntry& region,
                                          base::Range bytes) const {
  void* poisoned = __asan_region_is_poisoned(pointer_at(bytes.begin), bytes.size());
  if (poisoned == nullptr) return;
  Explanation explanation =
      about(access.name(), access.writes, bytes, "which AddressSanitizer forbids");
  explanation.add("hardware knows nothing of allocations; the sanitizer's report follows");
  explanation.add_site("posted", access.note.site);
  explanation.add_site("registered", space_->site_of(region));
  if (!explanation.report(nic_, access.qp)) return;
  void* frame = __builtin_frame_address(0);
  __asan_report_error(__builtin_return_address(0), frame, frame, poisoned, access.writes ? 1 : 0,
                      bytes.size());
}

bool AccessChecks::check_bytes(const Access& access, const core::KeyEntry& region,
                               base::Range bytes) const {
  if (bytes.empty() || !region.grant.is_plain()) return false;
  if (const std::optional<Hazard> hazard = space_->check(region, bytes))
    return report(access, bytes, *hazard);
  if (__asan_region_is_poisoned != nullptr) tell_address_sanitizer(access, region, bytes);
  return false;
}

// Returns false if the buffer's function has returned.
bool AccessChecks::check_buffer(const Access& access, std::span<const ibv_sge> sges,
                                uint64_t bytes) const {
  if (space_ == nullptr) return true;
  for (const ibv_sge& sge : sges) {
    const uint64_t size = std::min<uint64_t>(sge.length, bytes);
    bytes -= size;
    const core::KeyEntry* region = nic_.keys.find_local(Key{sge.lkey});
    if (size == 0 || region == nullptr || !region->grant.covers(sge.addr, size)) continue;
    const uint64_t start = region->grant.translate(sge.addr);
    if (trace::is_on_own_stack(start) && access.note.frame.has_returned()) {
      report(access, {start, start + size}, {Hazard::Kind::dead_stack, space_->site_of(*region)});
      return false;
    }
    check_bytes(access, *region, {start, start + size});
  }
  return true;
}

void AccessChecks::check_request(const core::QueuePair& qp, const core::SendWqe& wqe,
                                 std::span<const ibv_sge> sges,
                                 const explain::PostNote& note) const {
  const bool writes = core::row_of(wqe.request().operation).local_rights != 0;
  check_buffer({qp.number(), writes, [&] { return explain::name_of(qp, wqe); }, note}, sges,
               UINT64_MAX);
}

bool AccessChecks::check_receive(Qpn qp, uint64_t wr_id, std::span<const ibv_sge> sges,
                                 uint32_t bytes, const explain::PostNote& note) const {
  const auto name = [&] {
    return base::format("the receive (wr_id {}) on QP {:#x}", wr_id, raw(qp));
  };
  return check_buffer({qp, true, name, note}, sges, bytes);
}

void AccessChecks::on_located(core::QueuePair& qp, const Request& request,
                              const core::Segments& bytes) {
  const core::KeyEntry* key = nic_.keys.find(request.rkey);
  if (key == nullptr || bytes.pieces().empty()) return;
  const core::KeyEntry& region =
      key->kind == core::KeyEntry::Kind::region ? *key : nic_.keys.row(key->bound_region);
  const auto name = [&] {
    return base::format("an incoming {} on QP {:#x}", core::row_of(request.operation).name,
                        raw(qp.number()));
  };
  // With its first packet comes the whole request, of which no one packet need cross a block's end.
  const iovec& piece = bytes.pieces().front();
  const uint64_t start = address_of(piece.iov_base);
  const uint64_t size =
      start == key->grant.translate(request.address) ? request.length : piece.iov_len;
  const Access access{qp.number(), request.operation != Operation::read, name};
  if (!check_bytes(access, region, {start, start + size})) return;
  own_.strict.address = request.address;
  own_.strict.requester = qp.peer();
}

void AccessChecks::on_send_completed(core::QueuePair& qp, uint64_t /*position*/,
                                     const core::SendWqe& wqe, core::Failure failure) {
  const Request* request = std::get_if<Request>(&wqe.work);
  if (request == nullptr || request->operation == Operation::send ||
      failure == core::Failure::flushed)
    return;
  const explain::PostNote note = posts_.find(posts_.id(qp, wqe));
  if (!failed(failure) && awaits_response(request->operation))
    check_request(qp, wqe, wqe.sges(), note);

  const fabric::SharedHeader* peer = local_peer_of(qp, peers_);
  if (peer == nullptr || peer->strict.requester != qp.number() ||
      peer->strict.address - request->address >= request->length)
    return;
  Explanation explanation(base::format("{} has reached memory that process {} no longer owns",
                                       explain::name_of(qp, wqe), peer->pid));
  explanation.attribute_to(core::Check::stale_memory);
  explanation.narrow_cause(note.site);
  explanation.add("that process says what has become of it");
  explanation.add_site("posted", note.site);
  explanation.report(nic_, qp.number());
}

}  // namespace urnic::strict
