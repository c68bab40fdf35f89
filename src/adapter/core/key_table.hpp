// The key table: hands out the keys of regions and windows, and takes them back.
#pragma once

#include <functional>

#include "adapter/core/key_entry.hpp"

namespace urnic::core {

struct Bind {
  Key window{};
  Key new_key{};
  Key region{};
  uint32_t access = 0;
  uint64_t address = 0;
  uint64_t length = 0;
};

// The rights that a region needs for this bind.
constexpr uint32_t rights_to_bind(const Bind& bind) {
  const bool writes = (bind.access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) != 0;
  return IBV_ACCESS_MW_BIND | (writes ? IBV_ACCESS_LOCAL_WRITE : 0);
}

struct Invalidate {
  Key key{};
};

// Refuses a region that has windows bound to it.
void require_no_windows(const KeyEntry& region);

class KeyTable : public KeyView {
 public:
  // `rows` are key_rows zeroed entries. `wait_for_copies` returns once no local peer can still be
  // using the key that has just been withdrawn. Keys differ by `slot` and `device`, or a
  // program could use its own key in place of its peer's and never notice.
  KeyTable(KeyEntry* rows, std::function<void(Key)> wait_for_copies, Slot slot = {},
           uint8_t device = 0);

  // Returns the rkey, which is also the lkey unless `keys_differ`.
  Key add_region(const Grant& grant, bool keys_differ = false);
  Key add_window(Domain domain, KeyEntry::Kind kind);
  // For these two, the region must have no windows bound to it.
  void change_region(Key key, const Grant& grant);
  void remove(Key key);

  Failure bind(AccessContext access_context, const Bind& bind);
  // Unbinds a type 2 window. Returns false if `key` names none in this domain.
  bool invalidate(Domain domain, Key key);

  // What was learnt about a key holds until this count changes.
  uint64_t withdrawals() const { return withdrawals_; }

 private:
  KeyEntry& take_row(KeyEntry::Kind kind);
  void withdraw(KeyEntry& row);
  bool can_bind(const KeyEntry& window, const Bind& bind) const;

  KeyEntry* rows_;
  std::function<void(Key)> wait_for_copies_;
  uint64_t withdrawals_ = 0;
  uint32_t salt_;
  uint32_t next_fresh_row_ = 1;
  // The free list is linked through the rows, so that removing a key needs no memory.
  uint32_t first_vacant_ = 0;
  uint32_t last_vacant_ = 0;
  uint32_t vacant_rows_ = 0;
};

}  // namespace urnic::core
