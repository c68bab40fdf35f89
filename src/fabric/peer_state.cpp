#include "fabric/peer_state.hpp"

#include <sys/syscall.h>
#include <unistd.h>

namespace urnic::fabric {
namespace {

using Access = base::Mapping::Access;

// SharedState has a base class, but no virtual one, so its offsets are fixed.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Winvalid-offsetof"
constexpr size_t sharing_offset = offsetof(SharedState, shares_domains);
constexpr size_t offers_offset = offsetof(SharedState, event_offers);
constexpr size_t keys_offset = offsetof(SharedState, keys);
constexpr size_t backings_offset = offsetof(SharedState, backings);
#pragma GCC diagnostic pop

}  // namespace

bool mark_domains_shared(const base::Descriptor& state) {
  const bool is_shared = true;
  return syscall(SYS_pwrite64, state.get(), &is_shared, sizeof is_shared, sharing_offset) > 0;
}

PeerState::PeerState(const base::Descriptor& file)
    : header_(file, sizeof(SharedHeader), Access::read),
      keys_(file, mapped_rows_ * sizeof(core::KeyEntry), Access::read, keys_offset),
      backings_(file, mapped_rows_ * sizeof(PublishedBacking), Access::read, backings_offset),
      event_offers_(file, sizeof(EventOffers), Access::read_write, offers_offset),
      reports_(file, 1, Access::read),
      file_(base::FileId::of(file.get())) {
  base::require_sealed(file, sizeof(SharedState));
}

const Backing* PeerState::backing_of(Key key) const {
  const core::KeyEntry* row = has_mapped(key) ? keys().find(key) : nullptr;
  if (row == nullptr) return nullptr;
  const bool is_region = row->kind == core::KeyEntry::Kind::region;
  return backing_in(is_region ? core::row_index(key) : row->bound_region);
}

bool PeerState::map_row(uint32_t row) {
  if (row < mapped_rows_) return true;
  const uint32_t rows = std::bit_ceil(row + 1);
  if (!keys_.grow(rows * sizeof(core::KeyEntry)) ||
      !backings_.grow(rows * sizeof(PublishedBacking)))
    return false;
  mapped_rows_ = rows;
  return true;
}

bool PeerState::map(Key key) {
  const uint32_t row = core::row_index(key);
  return map_row(row) && map_row(keys().row(row).bound_region % core::key_rows);
}

const SharedState* PeerState::with_reports() {
  return reports_.grow(keys_offset) ? &reports_.as<const SharedState>() : nullptr;
}

}  // namespace urnic::fabric
