#include "adapter/diagnostics/strict/races.hpp"

#include "adapter/diagnostics/log.hpp"
#include "protocol/crc32.hpp"

namespace urnic::strict {
namespace {

using core::Check;
using explain::counted;
using explain::Explanation;
using explain::name_of;

// These bound the work for one post.
constexpr size_t max_remembered = 256;
constexpr size_t max_compared_bytes = 4096;

constexpr std::string_view unfinished_read_cause = "unfinished READ";

base::Range remote_range_of(const Request& request) {
  return {request.address, request.address + request.length};
}

bool have_one_peer(const core::QueuePair& left, const core::QueuePair& right) {
  return left.path().destination == right.path().destination &&
         (left.path().reach != Path::Reach::this_host ||
          slot_of(left.peer()) == slot_of(right.peer()));
}

// Unlike SendQueue::fetch, this does not fail the WQE.
bool peek(const core::QueuePair& qp, const core::SendWqe& wqe, uint64_t offset, Bytes into) {
  if (wqe.inlined) {
    copy_bytes(into.data(), {core::room_behind<const std::byte>(wqe) + offset, into.size()});
    return true;
  }
  core::Segments source;
  return !failed(qp.nic().keys.translate_local(qp.domain(), 0, wqe.sges(), offset, into.size(),
                                               source)) &&
         core::dma::gather(source, into);
}

bool is_in_null_region(const core::Nic& nic, const ibv_sge& sge) {
  const core::KeyEntry* region = nic.keys.find_local(Key{sge.lkey});
  return region == nullptr || region->grant.host == core::Segments::null_address;
}

}  // namespace

void Races::report(Explanation explanation, Qpn qp, trace::CallSite later,
                   trace::CallSite earlier) const {
  explanation.attribute_to(Check::races);
  explanation.narrow_cause(later);
  explanation.narrow_cause(earlier);
  explanation.add_site("posted", later);
  explanation.add_site("the earlier one was posted", earlier);
  explanation.report(nic_, qp);
}

bool Races::on_staged(core::QueuePair& qp, core::SendWqe& wqe, trace::CallSite site) {
  const Request& request = wqe.request();
  for (Read& read : reads_) read.is_fenced_off |= wqe.fenced && read.qp == &qp;
  if (nic_.profile.checks(Check::read_order)) check_read_order(qp, wqe, site);
  const bool follows_read = check_buffer(qp, wqe, site);
  const bool is_read = request.operation == Operation::read;

  if (nic_.profile.checks(Check::races) && (is_read || request.operation == Operation::write) &&
      request.length != 0) {
    Posted posted{&qp, &wqe, qp.sends().staging_position(), site};
    check_target(posted);
    if (is_read && !follows_read) posted.checksum = checksum_of_target(posted);
    if (posted_.size() < max_remembered) posted_.push_back(posted);
    if (is_read && reads_.empty()) {
      log::defer(unfinished_read_cause,
                 base::format("strict (races): the completion of {} had not been polled\n"
                              "  until then its buffer may hold anything",
                              name_of(qp, wqe)));
    }
  }
  if ((is_read || is_atomic(request.operation)) && reads_.size() < max_remembered) {
    const bool has_target = !wqe.sges().empty() && !is_in_null_region(nic_, wqe.sges().front());
    reads_.push_back({&qp, &wqe, wqe, has_target ? wqe.sges().front() : ibv_sge{}, site});
  }
  return follows_read;
}

// Returns whether a READ or an atomic before it has the same buffer.
bool Races::check_buffer(const core::QueuePair& qp, const core::SendWqe& wqe,
                         trace::CallSite site) {
  const Request& request = wqe.request();
  bool overlaps = false;
  for (const Read& read : reads_) {
    const auto sge = std::ranges::find_if(wqe.sges(), [&](const ibv_sge& each) {
      return range_of(each).overlaps(range_of(read.target));
    });
    if (sge == wqe.sges().end()) continue;
    overlaps = true;
    for (Posted& posted : posted_) {
      if (posted.slot == read.slot) posted.checksum.reset();
    }
    const Request& earlier = read.wqe.request();
    // A fence lets the peer answer, and so the program may know that the READ is over.
    if (!nic_.profile.checks(Check::races) || read.is_fenced_off || is_atomic(request.operation) ||
        is_atomic(earlier.operation))
      continue;
    // Benchmarks read the same bytes to the same place over and over.
    const bool is_read = request.operation == Operation::read;
    if (is_read && have_one_peer(qp, *read.qp) &&
        request.address - sge->addr == earlier.address - read.target.addr)
      continue;
    const base::Range common = range_of(*sge).within(range_of(read.target));
    Explanation explanation(base::format(
        "{} {} {} at {:#x} that {} has yet to fill", name_of(qp, wqe), is_read ? "writes" : "reads",
        counted(common.size(), "byte"), common.begin, name_of(*read.qp, read.wqe)));
    explanation.add("{}", is_read ? "hardware keeps one result and loses the other, with no error"
                                  : "hardware sends whatever is there when it fetches the request");
    explanation.add(
        "fix: poll the READ's completion first, or {}",
        is_read ? "give each READ a buffer of its own" : "post on its QP with IBV_SEND_FENCE");
    report(explanation, qp.number(), site, read.site);
  }
  return overlaps;
}

void Races::check_target(const Posted& later) {
  const Request& request = later.slot->request();
  for (const Posted& earlier : posted_) {
    if (earlier.qp == later.qp || !earlier.is_unsent()) continue;
    const Request& other = earlier.slot->request();
    const base::Range common = remote_range_of(request).within(remote_range_of(other));
    const int writes = (request.operation == Operation::write ? 1 : 0) +
                       (other.operation == Operation::write ? 1 : 0);
    if (writes == 0 || common.empty() || request.rkey != other.rkey ||
        !have_one_peer(*later.qp, *earlier.qp))
      continue;
    if (writes == 2) {
      const size_t size = std::min(common.size(), max_compared_bytes);
      std::vector<std::byte> first(size);
      std::vector<std::byte> second(size);
      if (!peek(*earlier.qp, *earlier.slot, common.begin - other.address, first) ||
          !peek(*later.qp, *later.slot, common.begin - request.address, second) || first == second)
        continue;
    }
    Explanation explanation(base::format(
        "{} races with {} for the peer's {} at {:#x}", name_of(*later.qp, *later.slot),
        name_of(*earlier.qp, *earlier.slot), counted(common.size(), "byte"), common.begin));
    explanation.add(
        "only the requests of one QP keep their order, though an idle adapter keeps all");
    explanation.add("fix: post both on one QP, or poll the earlier one's completion first");
    return report(explanation, later.qp->number(), later.site, earlier.site);
  }
}

std::optional<uint32_t> Races::checksum_of_target(const Posted& read) const {
  std::array<std::byte, max_compared_bytes> start;
  const Bytes part =
      Bytes(start).first(std::min<size_t>(start.size(), read.slot->request().length));
  if (!peek(*read.qp, *read.slot, 0, part)) return std::nullopt;
  return protocol::crc32(0, part);
}

void Races::on_poll() {
  for (const Posted& read : posted_) {
    if (!read.checksum || !read.is_unsent() ||
        checksum_of_target(read).value_or(*read.checksum) == read.checksum)
      continue;
    Explanation explanation(base::format("the buffer of {} was written before its completion",
                                         name_of(*read.qp, *read.slot)));
    explanation.add("hardware overwrites it whenever the response comes");
    explanation.add("fix: poll the completion first");
    report(explanation, read.qp->number(), read.site, {});
  }
  posted_.clear();
}

void Races::on_completions_taken() {
  const size_t erased = std::erase_if(reads_, [](const Read& read) {
    return read.slot == nullptr || read.qp->sends().size() == 0;
  });
  if (erased != 0 && reads_.empty()) log::cancel_deferred(unfinished_read_cause);
}

void Races::forget(const core::QueuePair& qp) {
  std::erase_if(reads_, [&](const Read& read) { return read.qp == &qp; });
  std::erase_if(posted_, [&](const Posted& posted) { return posted.qp == &qp; });
}

void Races::check_read_order(core::QueuePair& qp, core::SendWqe& wqe, trace::CallSite site) {
  const Request& request = wqe.request();
  if (request.operation == Operation::read || request.operation == Operation::send ||
      request.operation == Operation::flush)
    return;

  for (Read& read : reads_) {
    const Request& wanted = read.wqe.request();
    if (read.qp != &qp || read.is_fenced_off || wanted.operation != Operation::read ||
        wanted.rkey != request.rkey || !remote_range_of(wanted).overlaps(remote_range_of(request)))
      continue;
    Explanation explanation(base::format("{} may overtake the READ (wr_id {}) before it",
                                         name_of(qp, wqe), read.wqe.wr_id));
    explanation.attribute_to(Check::read_order);
    explanation.narrow_cause(site);
    explanation.add("it changes {} at {:#x}, while the READ wants {} at {:#x}",
                    counted(request.length, "byte"), request.address,
                    counted(wanted.length, "byte"), wanted.address);
    explanation.add("fix: give it IBV_SEND_FENCE, or poll the READ's completion first");
    explanation.add_site("posted", site);
    explanation.add_site("the READ was posted", read.site);
    if (!explanation.report(nic_, qp.number()) || !carries_payload(request.operation) ||
        request.length > qp.max_message_bytes())
      continue;
    Overtaker overtaker{request, std::vector<std::byte>(request.length)};
    if (peek(qp, wqe, 0, overtaker.payload)) read.overtakers.push_back(std::move(overtaker));
  }
}

// Copying the WRITE's payload over the READ's result has the same effect as running the WRITE
// first.
void Races::on_succeeded(core::QueuePair& qp, const core::SendWqe& wqe) {
  const auto read = std::ranges::find(reads_, &wqe, &Read::slot);
  if (read == reads_.end()) return;
  read->slot = nullptr;
  const Request& wanted = wqe.request();
  for (const auto& [write, payload] : read->overtakers) {
    const uint64_t start = std::max(wanted.address, write.address);
    const uint64_t size =
        std::min(wanted.address + wanted.length, write.address + write.length) - start;
    core::Segments target;
    if (!failed(nic_.keys.translate_local(qp.domain(), IBV_ACCESS_LOCAL_WRITE, wqe.sges(),
                                          start - wanted.address, size, target))) {
      core::dma::scatter(ConstBytes(payload).subspan(start - write.address, size), target);
    }
  }
}

}  // namespace urnic::strict
