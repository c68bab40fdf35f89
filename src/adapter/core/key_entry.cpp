#include "adapter/core/key_entry.hpp"

#include <algorithm>

namespace urnic::core {

Failure KeyView::translate_remote(AccessContext access_context, uint32_t rights, Key key,
                                  uint64_t address, uint64_t length, uint64_t offset, uint64_t size,
                                  Segments& out) const {
  if (length == 0) return Failure::none;
  const KeyEntry* row = find(key);
  std::optional<Grant> foreign;
  if (row == nullptr || row->grant.domain != access_context.domain) [[unlikely]] {
    foreign = find_imported(access_context.domain, KeyKind::rkey, key);
    if (!foreign) return row == nullptr ? Failure::rkey_unknown : Failure::rkey_wrong_domain;
  } else if (row->kind == KeyEntry::Kind::window_type_2 && row->bound_qp != access_context.qpn) {
    return Failure::rkey_wrong_domain;
  }
  const Grant& grant = foreign ? *foreign : row->grant;
  if ((grant.access & rights) != rights) return Failure::rkey_lacks_right;
  if (!grant.covers(address, length)) return Failure::rkey_out_of_bounds;
  out.add(grant.translate(address + offset), size);
  return Failure::none;
}

Failure KeyView::translate_local(Domain domain, uint32_t rights, std::span<const ibv_sge> sges,
                                 uint64_t offset, uint64_t size, Segments& out) const {
  for (const ibv_sge& sge : sges) {
    if (size == 0) break;
    if (offset >= sge.length) {
      offset -= sge.length;
      continue;
    }
    const KeyEntry* row = find_local(Key{sge.lkey});
    std::optional<Grant> foreign;
    if (row == nullptr || row->grant.domain != domain) [[unlikely]] {
      foreign = find_imported(domain, KeyKind::lkey, Key{sge.lkey});
      if (!foreign) return row == nullptr ? Failure::lkey_unknown : Failure::lkey_wrong_domain;
    }
    const Grant& grant = foreign ? *foreign : row->grant;
    if ((grant.access & rights) != rights) return Failure::lkey_lacks_right;

    // Only what is used must lie in the region: a long receive buffer may overhang it.
    const uint64_t part = std::min(size, sge.length - offset);
    if (!grant.covers(sge.addr, offset + part)) return Failure::lkey_out_of_bounds;
    out.add(grant.translate(sge.addr + offset), part);
    size -= part;
    offset = 0;
  }
  return Failure::none;
}

}  // namespace urnic::core
