#include "adapter/core/key_table.hpp"

#include "base/error.hpp"

#include <cassert>
#include <utility>

namespace urnic::core {
namespace {

using Kind = KeyEntry::Kind;

constexpr uint32_t tag_mask = 0xff;
constexpr uint32_t generation_step = key_rows << 8;

// A freed row is reused only after this many others, so a stale key stays invalid for millions of
// registrations.
constexpr size_t quarantined_rows = 4096;
static_assert(limits::regions + limits::windows + quarantined_rows < key_rows);

// The generation always advances, because a window's owner may have used any tag.
Key successor(Key key) {
  const uint32_t next = raw(key) + generation_step;
  const uint32_t carry = next < generation_step ? 1 : 0;
  return Key{(next & ~tag_mask) | ((next + carry) & tag_mask)};
}

}  // namespace

void require_no_windows(const KeyEntry& region) {
  if (region.bound_windows != 0) {
    base::refuse(EBUSY, "the region still has {} memory windows bound to it", region.bound_windows);
  }
}

KeyTable::KeyTable(KeyEntry* rows, std::function<void(Key)> wait_for_copies, Slot slot,
                   uint8_t device)
    : KeyView(rows),
      rows_(rows),
      wait_for_copies_(std::move(wait_for_copies)),
      salt_(uint32_t{device} << 8 | raw(slot)) {}

KeyEntry& KeyTable::take_row(Kind kind) {
  uint32_t index = next_fresh_row_;
  if (vacant_rows_ > quarantined_rows) {
    index = std::exchange(first_vacant_, rows_[first_vacant_].next_vacant);
    --vacant_rows_;
    rows_[index].name = successor(rows_[index].name);
  } else {
    if (index == key_rows) base::refuse(ENOMEM, "the key table is full");
    ++next_fresh_row_;
    // A key is never zero, and never adjacent to another: an off-by-one rkey must not work.
    rows_[index].name =
        Key{salt_ * generation_step | index << 8 | ((index * 37 + salt_ / 32 * 2) & tag_mask) | 1};
  }
  rows_[index].kind = kind;
  return rows_[index];
}

Key KeyTable::add_region(const Grant& grant, bool keys_differ) {
  KeyEntry& row = take_row(Kind::region);
  // In a shared domain, a key must name one region among those of all the processes.
  while (find_imported(grant.domain, KeyKind::rkey, row.name)) row.name = successor(row.name);
  row.lkey_xor = keys_differ ? 0x5a : 0;
  row.grant = grant;
  row.live.store(row.name, std::memory_order_release);
  return row.name;
}

Key KeyTable::add_window(Domain domain, Kind kind) {
  KeyEntry& row = take_row(kind);
  row.grant = {.domain = domain};
  return row.name;
}

void KeyTable::withdraw(KeyEntry& row) {
  if (row.live.exchange(Key{}) == Key{}) return;
  ++withdrawals_;
  wait_for_copies_(row.name);
  if (row.kind != Kind::region) --rows_[row.bound_region].bound_windows;
}

void KeyTable::change_region(Key key, const Grant& grant) {
  KeyEntry& row = rows_[row_index(key)];
  require_no_windows(row);
  withdraw(row);
  row.grant = grant;
  row.live.store(key, std::memory_order_release);
}

void KeyTable::remove(Key key) {
  KeyEntry& row = rows_[row_index(key)];
  assert(row.kind != Kind::vacant && row.bound_windows == 0);
  withdraw(row);
  row.kind = Kind::vacant;
  (vacant_rows_++ == 0 ? first_vacant_ : rows_[last_vacant_].next_vacant) = row_index(key);
  last_vacant_ = row_index(key);
}

bool KeyTable::can_bind(const KeyEntry& window, const Bind& bind) const {
  if (window.kind == Kind::window_type_2) {
    if (window.live.load() != Key{} || bind.length == 0) return false;
  } else if (window.kind != Kind::window_type_1 || (bind.access & IBV_ACCESS_ZERO_BASED) != 0) {
    return false;
  }
  if (bind.length == 0) return true;

  const KeyEntry* region = find(bind.region);
  if (region == nullptr || region->kind != Kind::region) return false;
  const uint32_t needed = rights_to_bind(bind);
  return region->grant.domain == window.grant.domain && (region->grant.access & needed) == needed &&
         region->grant.covers(bind.address, bind.length);
}

Failure KeyTable::bind(AccessContext access_context, const Bind& bind) {
  KeyEntry& window = rows_[row_index(bind.window)];
  if (!same_owner(window.name, bind.window) || window.grant.domain != access_context.domain ||
      !can_bind(window, bind)) {
    return Failure::bad_bind;
  }
  withdraw(window);
  window.name = Key{(raw(window.name) & ~tag_mask) | (raw(bind.new_key) & tag_mask)};
  if (bind.length == 0) return Failure::none;

  window.bound_qp = access_context.qpn;
  window.bound_region = row_index(bind.region);
  KeyEntry& region = rows_[window.bound_region];
  ++region.bound_windows;
  window.grant = {access_context.domain, bind.access,
                  (bind.access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : bind.address, bind.length,
                  region.grant.translate(bind.address)};
  window.live.store(window.name, std::memory_order_release);
  return Failure::none;
}

bool KeyTable::invalidate(Domain domain, Key key) {
  KeyEntry& row = rows_[row_index(key)];
  if (row.kind != Kind::window_type_2 || row.name != key || row.grant.domain != domain)
    return false;
  withdraw(row);
  return true;
}

}  // namespace urnic::core
