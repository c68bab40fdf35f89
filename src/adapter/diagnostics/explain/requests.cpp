#include "adapter/diagnostics/explain/requests.hpp"

#include "adapter/core/operations.hpp"
#include "adapter/diagnostics/explain/keys.hpp"
#include "protocol/ip.hpp"

namespace urnic::explain {
namespace {

using core::Failure;
using core::KeyKind;

uint32_t rights_for(const Request& request) {
  if (request.operation != Operation::flush) return core::row_of(request.operation).remote_rights;
  return core::rights_to_flush(request.flush);
}

void explain_sge(const BadSge& bad, const Access& like, const core::KeyDiagnosis& diagnosis,
                 std::string_view list, Explanation& explanation) {
  explanation.add("SGE {} of the {} has {} at {:#x}:", bad.index, list,
                  counted(bad.sge.length, "byte"), bad.sge.addr);
  explain_key({KeyKind::lkey, Key{bad.sge.lkey}, bad.sge.addr, bad.sge.length, like.rights,
               like.domain, like.owner},
              diagnosis, explanation);
}

core::KeyDiagnosis diagnose_lkey(const core::KeyView& keys, const ibv_sge& sge) {
  return diagnose_key(keys, KeyKind::lkey, Key{sge.lkey}, sge.addr, sge.length);
}

void explain_length(const core::QueuePair& qp, const Request& request, Explanation& explanation) {
  if (core::row_of(request.operation).is_one_word) {
    explanation.add("its SGEs hold {}, but must hold 8", counted(request.length, "byte"));
  } else {
    explanation.add(
        "it has {} bytes, but {} is {}", request.length,
        qp.service() == Service::ud ? "a datagram must fit the port's MTU, which" : "max_msg_sz",
        qp.max_message_bytes());
  }
}

void explain_bind(const core::QueuePair& qp, const core::Bind& bind, Explanation& explanation) {
  const core::KeyTable& keys = qp.nic().keys;
  const core::KeyEntry& window = keys.row(core::row_index(bind.window));
  if (window.kind == core::KeyEntry::Kind::window_type_2 && window.live.load() != Key{}) {
    explanation.better_fix = "invalidate a type 2 window before it is bound again";
    return explanation.add("the window is still bound, with rkey {:#x}", raw(window.name));
  }
  const core::KeyEntry* region = keys.find(bind.region);
  const uint32_t rights = core::rights_to_bind(bind);
  if (region == nullptr ||
      (region->grant.domain == qp.domain() && (rights & ~region->grant.access) == 0 &&
       region->grant.covers(bind.address, bind.length))) {
    explanation.better_fix = "correct the window's type, its domain or the range";
    return explanation.add(
        "a window needs a live region in its own and the QP's protection domain; type 2 "
        "needs a length, and type 1 cannot be zero-based");
  }
  explain_key({KeyKind::rkey, bind.region, bind.address, bind.length, rights, qp.domain(), ""},
              {core::KeyDiagnosis::State::live, region->grant}, explanation);
}

void explain_short_receive(const core::ErrorReport& error_report, const Request& request,
                           bool length_is_final, const Ends& ends, Explanation& explanation) {
  const std::string receive =
      base::format("the receive with wr_id {}{} holds {}", error_report.receive_id, ends.owner,
                   counted(error_report.receive_capacity, "byte"));
  if (ends.responder->service != Service::ud) {
    explanation.add("the message has {}{} bytes, but {}", length_is_final ? "" : "at least ",
                    request.length, receive);
    if (error_report.is_tagged)
      explanation.add("that is a tagged buffer, which needs no room for an eager header of 16");
    return;
  }
  constexpr size_t header_bytes = sizeof(protocol::RouteHeader);
  explanation.add("the datagram has {}, but {}", counted(request.length, "byte"), receive);
  explanation.add("a UD receive starts with a {}-byte header, so it needs {}", header_bytes,
                  header_bytes + request.length);
}

}  // namespace

void explain_local_error(const core::QueuePair& qp, const core::SendWqe& wqe, Failure failure,
                         Explanation& explanation) {
  if (failure == Failure::bad_bind)
    return explain_bind(qp, std::get<core::Bind>(wqe.work), explanation);
  if (const auto* invalidate = std::get_if<core::Invalidate>(&wqe.work)) {
    explanation.add("the key is {:#x}; {}", raw(invalidate->key), row_of(failure).cause);
    const core::KeyDiagnosis diagnosis =
        diagnose_key(qp.nic().keys, KeyKind::rkey, invalidate->key, 0, 0);
    if (diagnosis.state == core::KeyDiagnosis::State::old_window_key)
      explain_old_window_key("it", diagnosis, explanation);
    return;
  }
  if (failure == Failure::bad_length) return explain_length(qp, wqe.request(), explanation);

  const core::KeyTable& keys = qp.nic().keys;
  const bool is_by_transports_rule = failure == Failure::read_target_lacks_right;
  if (is_by_transports_rule) explanation.add("{}", row_of(failure).cause);
  const uint32_t rights = is_by_transports_rule
                              ? qp.nic().profile.rules().read_target_rights
                              : core::row_of(wqe.request().operation).local_rights;
  if (const auto bad = find_bad_sge(keys, qp.domain(), rights, wqe.sges(), wqe.request().length)) {
    return explain_sge(*bad, {.rights = rights, .domain = qp.domain()},
                       diagnose_lkey(keys, bad->sge), "request", explanation);
  }
  explanation.add("{}", row_of(failure).cause);
  for (const ibv_sge& sge : wqe.sges())
    explanation.add("  {} at {:#x}", counted(sge.length, "byte"), sge.addr);
}

core::ErrorReport make_error_report(const core::QueuePair& qp, const core::Refusal& refusal) {
  const core::KeyTable& keys = qp.nic().keys;
  const Request& request = refusal.request;
  core::ErrorReport error_report{qp.peer(), refusal.failure, qp.attributes().qp_access_flags,
                                 refusal.domain};
  if (refusal.receive != nullptr) {
    error_report.receive_id = refusal.receive->wr_id;
    error_report.receive_capacity = refusal.receive->capacity;
    error_report.is_tagged = refusal.receive->position >= core::TaggedBuffer{}.position();
  }
  if (refusal.failure == Failure::bad_remote_invalidate) {
    error_report.key = diagnose_key(keys, KeyKind::rkey, Key{request.tag}, 0, 0);
  } else if (row_of(refusal.failure).nak == core::Nak::remote_access) {
    error_report.key =
        diagnose_key(keys, KeyKind::rkey, request.rkey, request.address, request.length);
  } else if (refusal.failure == Failure::receive_key_refused) {
    const size_t header_bytes = qp.service() == Service::ud ? sizeof(protocol::RouteHeader) : 0;
    const BadSge bad = find_bad_sge(keys, refusal.domain, IBV_ACCESS_LOCAL_WRITE,
                                    refusal.receive->sges(), header_bytes + request.length)
                           .value_or(BadSge{});
    error_report.sge = bad.sge;
    error_report.sge_index = bad.index;
    error_report.key = diagnose_lkey(keys, bad.sge);
  }
  return error_report;
}

bool explain_keyless_fence(const Request& request, Explanation& explanation) {
  if (request.operation != Operation::read || request.rkey != Key{0xff} || request.address != 0)
    return false;
  explanation.narrow_cause("fence");
  explanation.add(
      "rkey 0xff at address 0 is no key: UCX 1.16 and later read it for a strong fence,");
  explanation.add("which works only with the key that their mlx5 driver makes");
  explanation.better_fix =
      "set UCX_FENCE_MODE=weak, which is enough while UCX has one lane to each peer";
  return true;
}

void compare_mtus(const Ends& ends, Explanation& explanation) {
  if (ends.requester == nullptr || ends.responder == nullptr) {
    explanation.add("{} is {} here; check that it is the same at the other end", ends.fields.mtu,
                    (ends.requester != nullptr ? ends.requester : ends.responder)->mtu);
  } else if (ends.requester->mtu != ends.responder->mtu) {
    explanation.add("the path MTUs differ: the requester has {}, and the responder{} has {}",
                    ends.requester->mtu, ends.owner, ends.responder->mtu);
  }
}

void explain_refusal(const core::ErrorReport& error_report, const Request& request,
                     bool length_is_final, const Ends& ends, Explanation& explanation) {
  if (error_report.failure == Failure::rkey_unknown && explain_keyless_fence(request, explanation))
    return;
  const std::string_view cause = row_of(error_report.failure).cause;
  switch (error_report.failure) {
    case Failure::rkey_unknown:
    case Failure::rkey_wrong_domain:
    case Failure::rkey_out_of_bounds:
    case Failure::rkey_lacks_right:
      return explain_key({KeyKind::rkey, request.rkey, request.address, request.length,
                          rights_for(request), error_report.domain, ends.owner},
                         error_report.key, explanation);
    case Failure::receive_key_refused:
      return explain_sge(
          {error_report.sge_index, error_report.sge},
          {.rights = IBV_ACCESS_LOCAL_WRITE, .domain = error_report.domain, .owner = ends.owner},
          error_report.key, base::format("receive (wr_id {})", error_report.receive_id),
          explanation);
    case Failure::receive_too_small:
      return explain_short_receive(error_report, request, length_is_final, ends, explanation);
    case Failure::qp_lacks_right:
      return explanation.add("the responder's QP{} lacks {}; its qp_access_flags are {}",
                             ends.owner, names_of_rights(rights_for(request)),
                             names_of_rights(error_report.access_flags));
    case Failure::too_many_reads:
      explanation.add("the responder{} takes {} at once ({}),", ends.owner,
                      counted(ends.responder->responder_depth, "READ"),
                      ends.fields.responder_depth);
      return explanation.add(
          "but the requester's {} is {}", ends.fields.read_depth,
          ends.requester != nullptr ? std::to_string(ends.requester->read_depth) : "more");
    case Failure::malformed_request:
      explanation.add("{}", cause);
      return compare_mtus(ends, explanation);
    case Failure::receive_memory_gone:
      return explanation.add("{}: wr_id {}{}", cause, error_report.receive_id, ends.owner);
    case Failure::bad_remote_invalidate:
      explanation.add("{}: {:#x}{}", cause, request.tag, ends.owner);
      if (error_report.key.state == core::KeyDiagnosis::State::old_window_key)
        explain_old_window_key("it", error_report.key, explanation);
      return;
    case Failure::no_such_srq:
      return explanation.add("{}: {:#x}{}", cause, request.srq_number, ends.owner);
    case Failure::no_receive:
    case Failure::unexpected_send:
    case Failure::feature_missing: return explanation.add("{}{}", cause, ends.owner);
    default:
      explanation.add("{}: {} at {:#x}{}", cause, counted(request.length, "byte"), request.address,
                      ends.owner);
  }
}

}  // namespace urnic::explain
