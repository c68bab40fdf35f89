#include "adapter/diagnostics/explain/requests.hpp"

#include "adapter/core/operations.hpp"
#include "adapter/diagnostics/explain/keys.hpp"
#include "protocol/ip.hpp"

namespace urnic::explain {
namespace {

using nic::Failure;
using nic::KeyKind;

uint32_t rights_for(const Request& request) {
  if (request.operation != Operation::flush) return nic::row_of(request.operation).remote_rights;
  return nic::rights_to_flush(request.flush);
}

void explain_sge(const BadSge& bad, const Access& like, const nic::KeyFacts& facts,
                 std::string_view list, Story& story) {
  story.add("SGE {} of the {} has {} at {:#x}:", bad.index, list, counted(bad.sge.length, "byte"),
            bad.sge.addr);
  explain_key({KeyKind::lkey, Key{bad.sge.lkey}, bad.sge.addr, bad.sge.length, like.rights,
               like.domain, like.owner},
              facts, story);
}

nic::KeyFacts facts_about(const nic::KeyView& keys, const ibv_sge& sge) {
  return investigate(keys, KeyKind::lkey, Key{sge.lkey}, sge.addr, sge.length);
}

void explain_length(const nic::QueuePair& qp, const Request& request, Story& story) {
  if (nic::row_of(request.operation).is_one_word) {
    story.add("its SGEs hold {}, but must hold 8", counted(request.length, "byte"));
  } else {
    story.add(
        "it has {} bytes, but {} is {}", request.length,
        qp.service() == Service::ud ? "a datagram must fit the port's MTU, which" : "max_msg_sz",
        qp.max_message_bytes());
  }
}

void explain_bind(const nic::QueuePair& qp, const nic::Bind& bind, Story& story) {
  const nic::KeyTable& keys = qp.nic().keys;
  const nic::KeyEntry& window = keys.row(nic::row_index(bind.window));
  if (window.kind == nic::KeyEntry::Kind::window_type_2 && window.live.load() != Key{}) {
    return story.add("the window is still bound, with rkey {:#x}; invalidate it first",
                     raw(window.name));
  }
  const nic::KeyEntry* region = keys.find(bind.region);
  const uint32_t rights = nic::rights_to_bind(bind);
  if (region == nullptr ||
      (region->grant.domain == qp.domain() && (rights & ~region->grant.access) == 0 &&
       region->grant.covers(bind.address, bind.length))) {
    return story.add(
        "a window needs a live region in its own and the QP's protection domain; type 2 "
        "needs a length, and type 1 cannot be zero-based");
  }
  explain_key({KeyKind::rkey, bind.region, bind.address, bind.length, rights, qp.domain(), ""},
              {nic::KeyFacts::State::live, region->grant}, story);
}

void explain_short_receive(const nic::Testimony& testimony, const Request& request,
                           bool length_is_final, const Ends& ends, Story& story) {
  const std::string receive =
      base::format("the receive with wr_id {}{} holds {}", testimony.receive_id, ends.owner,
                   counted(testimony.receive_capacity, "byte"));
  if (ends.responder->service != Service::ud) {
    return story.add("the message has {}{} bytes, but {}", length_is_final ? "" : "at least ",
                     request.length, receive);
  }
  constexpr size_t header_bytes = sizeof(wire::RouteHeader);
  story.add("the datagram has {}, but {}", counted(request.length, "byte"), receive);
  story.add("a UD receive starts with a {}-byte header, so it needs {}", header_bytes,
            header_bytes + request.length);
}

}  // namespace

void explain_own_fault(const nic::QueuePair& qp, const nic::SendEntry& entry, Failure failure,
                       Story& story) {
  if (failure == Failure::bad_bind) return explain_bind(qp, std::get<nic::Bind>(entry.work), story);
  if (const auto* invalidate = std::get_if<nic::Invalidate>(&entry.work)) {
    return story.add("the key is {:#x}; {}", raw(invalidate->key), row_of(failure).cause);
  }
  if (failure == Failure::bad_length) return explain_length(qp, entry.request(), story);

  const nic::KeyTable& keys = qp.nic().keys;
  const bool is_by_transports_rule = failure == Failure::read_target_lacks_right;
  if (is_by_transports_rule) story.add("{}", row_of(failure).cause);
  const uint32_t rights = is_by_transports_rule
                              ? qp.nic().profile.rules().read_target_rights
                              : nic::row_of(entry.request().operation).local_rights;
  if (const auto bad =
          find_bad_sge(keys, qp.domain(), rights, entry.sges(), entry.request().length)) {
    return explain_sge(*bad, {.rights = rights, .domain = qp.domain()}, facts_about(keys, bad->sge),
                       "request", story);
  }
  story.add("{}", row_of(failure).cause);
  for (const ibv_sge& sge : entry.sges())
    story.add("  {} at {:#x}", counted(sge.length, "byte"), sge.addr);
}

nic::Testimony testify(const nic::QueuePair& qp, const nic::Refusal& refusal) {
  const nic::KeyTable& keys = qp.nic().keys;
  const Request& request = refusal.request;
  nic::Testimony testimony{qp.peer(), refusal.failure, qp.attributes().qp_access_flags,
                           refusal.domain};
  if (refusal.receive != nullptr) {
    testimony.receive_id = refusal.receive->wr_id;
    testimony.receive_capacity = refusal.receive->capacity;
  }
  if (row_of(refusal.failure).nak == nic::Nak::remote_access) {
    testimony.key = investigate(keys, KeyKind::rkey, request.rkey, request.address, request.length);
  } else if (refusal.failure == Failure::receive_key_refused) {
    const size_t header_bytes = qp.service() == Service::ud ? sizeof(wire::RouteHeader) : 0;
    const BadSge bad = find_bad_sge(keys, refusal.domain, IBV_ACCESS_LOCAL_WRITE,
                                    refusal.receive->sges(), header_bytes + request.length)
                           .value_or(BadSge{});
    testimony.sge = bad.sge;
    testimony.sge_index = bad.index;
    testimony.key = facts_about(keys, bad.sge);
  }
  return testimony;
}

void compare_mtus(const Ends& ends, Story& story) {
  if (ends.requester == nullptr || ends.responder == nullptr) {
    story.add("path_mtu is {} here; check that it is the same at the other end",
              (ends.requester != nullptr ? ends.requester : ends.responder)->mtu);
  } else if (ends.requester->mtu != ends.responder->mtu) {
    story.add("the path MTUs differ: the requester has {}, and the responder{} has {}",
              ends.requester->mtu, ends.owner, ends.responder->mtu);
  }
}

void explain_refusal(const nic::Testimony& testimony, const Request& request, bool length_is_final,
                     const Ends& ends, Story& story) {
  const std::string_view cause = row_of(testimony.failure).cause;
  switch (testimony.failure) {
    case Failure::rkey_unknown:
    case Failure::rkey_wrong_domain:
    case Failure::rkey_out_of_bounds:
    case Failure::rkey_lacks_right:
      return explain_key({KeyKind::rkey, request.rkey, request.address, request.length,
                          rights_for(request), testimony.domain, ends.owner},
                         testimony.key, story);
    case Failure::receive_key_refused:
      return explain_sge(
          {testimony.sge_index, testimony.sge},
          {.rights = IBV_ACCESS_LOCAL_WRITE, .domain = testimony.domain, .owner = ends.owner},
          testimony.key, base::format("receive (wr_id {})", testimony.receive_id), story);
    case Failure::receive_too_small:
      return explain_short_receive(testimony, request, length_is_final, ends, story);
    case Failure::qp_lacks_right:
      return story.add("the responder's QP{} lacks {}; its qp_access_flags are {}", ends.owner,
                       names_of_rights(rights_for(request)),
                       names_of_rights(testimony.access_flags));
    case Failure::too_many_reads:
      story.add("the responder{} takes {} at once (max_dest_rd_atomic),", ends.owner,
                counted(ends.responder->responder_depth, "READ"));
      return story.add(
          "but the requester's max_rd_atomic is {}",
          ends.requester != nullptr ? std::to_string(ends.requester->read_depth) : "more");
    case Failure::malformed_request: story.add("{}", cause); return compare_mtus(ends, story);
    case Failure::receive_memory_gone:
      return story.add("{}: wr_id {}{}", cause, testimony.receive_id, ends.owner);
    case Failure::bad_remote_invalidate:
      return story.add("{}: {:#x}{}", cause, request.tag, ends.owner);
    case Failure::no_such_srq:
      return story.add("{}: {:#x}{}", cause, request.srq_number, ends.owner);
    case Failure::no_receive:
    case Failure::unexpected_send:
    case Failure::feature_missing: return story.add("{}{}", cause, ends.owner);
    default:
      story.add("{}: {} at {:#x}{}", cause, counted(request.length, "byte"), request.address,
                ends.owner);
  }
}

}  // namespace urnic::explain
