#include "adapter/diagnostics/explain/keys.hpp"

namespace urnic::explain {
namespace {

using State = core::KeyDiagnosis::State;

std::string_view word_for(core::KeyKind kind) {
  return kind == core::KeyKind::lkey ? "lkey" : "rkey";
}

std::string name_of_key(const Access& access) {
  return base::format("{} {:#x}{}", word_for(access.kind), raw(access.key), access.owner);
}

void explain_bounds(const Access& access, const core::Grant& grant, Explanation& explanation) {
  const std::string_view whose = access.owner.empty() ? "its" : "the peer's";
  const uint64_t offset = access.address - grant.start;
  const std::string range =
      base::format("{} at {:#x},", counted(access.length, "byte"), access.address);
  if (access.address >= grant.start && offset < grant.length) {
    explanation.add("it ends {} past {} region: {}",
                    counted(offset + access.length - grant.length, "byte"), whose, range);
  } else if (access.address < grant.start && grant.start - access.address < access.length) {
    explanation.add("it starts {} before {} region: {}",
                    counted(grant.start - access.address, "byte"), whose, range);
  } else {
    explanation.add("it lies outside {} region: {}", whose, range);
  }
  explanation.add("but {} covers {} from {}", name_of_key(access), counted(grant.length, "byte"),
                  offset == 0 ? "there" : base::format("{:#x}", grant.start));

  const uint64_t swapped = __builtin_bswap64(access.address);
  if (grant.covers(swapped, access.length)) {
    explanation.narrow_cause("swapped");
    explanation.add("byte-swapped, the address is {:#x}, which would fit: check its byte order",
                    swapped);
  } else if (grant.start > grant.length && access.address < grant.length) {
    explanation.narrow_cause("offset");
    explanation.add("the address looks like an offset: add the region's address to it");
  } else if (grant.start == 0 && access.address - grant.host < grant.length) {
    explanation.add("the region is zero-based: give an offset, not an address");
  }
}

void explain_live_key(const Access& access, const core::Grant& grant, Explanation& explanation) {
  if (grant.domain != access.domain) {
    explanation.add("{} belongs to protection domain {}, but the QP to domain {}",
                    name_of_key(access), raw(grant.domain), raw(access.domain));
  } else if (const uint32_t missing = access.rights & ~grant.access; missing != 0) {
    explanation.add("{} was registered without {}; it has {}", name_of_key(access),
                    names_of_rights(missing), names_of_rights(grant.access));
  } else if (!grant.covers(access.address, access.length)) {
    explain_bounds(access, grant, explanation);
  } else {
    explanation.add("{} is a type 2 window that another QP has bound", name_of_key(access));
  }
}

}  // namespace

void explain_old_window_key(std::string_view key, const core::KeyDiagnosis& diagnosis,
                            Explanation& explanation) {
  explanation.add("{} is an old key of the window with handle {:#x}, whose key is now {:#x}", key,
                  core::row_index(diagnosis.present), raw(diagnosis.present));
  explanation.better_fix = "each bind gives a window a new key, so use the latest";
}

void explain_key(const Access& access, const core::KeyDiagnosis& diagnosis,
                 Explanation& explanation) {
  explanation.narrow_cause(diagnosis.state);
  const std::string key = name_of_key(access);
  switch (diagnosis.state) {
    case State::live: explain_live_key(access, diagnosis.grant, explanation); break;
    case State::deregistered:
      explanation.add("{} was deregistered; it covered {} from {:#x}", key,
                      counted(diagnosis.grant.length, "byte"), diagnosis.grant.start);
      break;
    case State::unbound_window:
      explanation.add("{} is a window that is not bound, or was invalidated", key);
      explanation.better_fix = "bind the window, and use the key of that bind";
      return;
    case State::old_window_key: return explain_old_window_key(key, diagnosis, explanation);
    case State::byte_swapped:
      return explanation.add(
          "{} names no region, but byte-swapped it is {:#x}, which does: check its byte order", key,
          __builtin_bswap32(raw(access.key)));
    case State::other_kind:
      if (access.kind == core::KeyKind::lkey && diagnosis.covering == Key{}) {
        explanation.add("{} is the rkey of a region or a window, not an lkey", key);
        break;
      }
      explanation.attribute_to(core::Check::keys);
      explanation.add("{} is that region's {}; the two are equal only on some adapters", key,
                      access.kind == core::KeyKind::lkey ? "rkey" : "lkey");
      break;
    default: explanation.add("{} names no region", key);
  }
  if (diagnosis.covering != Key{} && diagnosis.covering != access.key) {
    explanation.add("the region that holds the {} at {:#x} has {} {:#x}",
                    counted(access.length, "byte"), access.address, word_for(access.kind),
                    raw(diagnosis.covering));
  } else if (diagnosis.state == State::unknown && diagnosis.is_shared) {
    explanation.add("the domain is shared; another process may have deregistered the region,");
    explanation.add("or have it in a domain that is not shared");
  } else if (diagnosis.state != State::live) {
    explanation.add("no region holds the {} at {:#x}", counted(access.length, "byte"),
                    access.address);
  }
}

std::optional<BadSge> find_bad_sge(const core::KeyView& keys, core::Domain domain, uint32_t rights,
                                   std::span<const ibv_sge> sges, uint64_t size) {
  for (uint32_t index = 0; index < sges.size() && size != 0; ++index) {
    ibv_sge used = sges[index];
    used.length = static_cast<uint32_t>(std::min<uint64_t>(used.length, size));
    size -= used.length;
    core::Segments ignored;
    if (failed(keys.translate_local(domain, rights, {&used, 1}, 0, used.length, ignored)))
      return BadSge{index, used};
  }
  return std::nullopt;
}

}  // namespace urnic::explain
