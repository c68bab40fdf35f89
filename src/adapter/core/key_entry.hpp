// One row of the key table, and the checks of domain, bounds and rights.
// The rows lie in memory that local peers can read. Only the owner writes. It clears `live`, waits
// for the peers' copies to end, and only then changes other fields; it sets `live` last.
#pragma once

#include <infiniband/verbs.h>

#include <functional>

#include "adapter/core/dma.hpp"
#include "adapter/core/failure.hpp"
#include "base/identifiers.hpp"
#include "base/request.hpp"
#include "base/shared_atomic.hpp"

namespace urnic::core {

// A protection domain. No key has domain 0.
enum class Domain : uint32_t {};

// Rights that are newer than Debian 12's header.
inline constexpr uint32_t access_flush_global = 1U << 8;
inline constexpr uint32_t access_flush_persistent = 1U << 9;

constexpr uint32_t rights_to_flush(FlushScope scope) {
  return ((scope.placement & FlushScope::persistence) != 0 ? access_flush_persistent : 0) |
         ((scope.placement & FlushScope::visibility) != 0 ? access_flush_global : 0);
}

// A key is 5 bits of generation, 19 of index, and the 8 that a window's owner may choose.
inline constexpr uint32_t key_rows = 1U << 19;
constexpr uint32_t row_index(Key key) { return raw(key) >> 8 & (key_rows - 1); }
constexpr bool same_owner(Key left, Key right) { return (raw(left) ^ raw(right)) <= UINT8_MAX; }

// The range and the rights that a key grants.
struct Grant {
  Domain domain{};
  uint32_t access = 0;
  uint64_t start = 0;  // The address by which requests name the first byte.
  uint64_t length = 0;
  uint64_t host = 0;  // Where that byte really is, in the form that the DMA engine takes.

  bool is_plain() const { return is_plain_address(host); }
  bool covers(uint64_t address, uint64_t size) const {
    return address >= start && size <= length && address - start <= length - size;
  }
  uint64_t translate(uint64_t address) const {
    return host == Segments::null_address ? host : host + (address - start);
  }
};

struct KeyEntry {
  enum class Kind : uint8_t { vacant, region, window_type_1, window_type_2 };

  base::SharedAtomic<Key> live;  // The key that works now, or 0.
  Key name;                      // The latest key of this row, whether it works or not.
  Grant grant;
  Kind kind;
  Qpn bound_qp;            // A type 2 window serves only the QP that bound it.
  uint32_t bound_region;   // A window's region, as a row index.
  uint32_t bound_windows;  // A region's windows.
  uint32_t next_vacant;
  uint32_t lkey_xor;  // The bits in which the lkey differs from the rkey.

  Key lkey() const { return Key{raw(name) ^ lkey_xor}; }
};

// The QP on whose behalf a key is checked.
struct AccessContext {
  Domain domain{};
  Qpn qpn{};
};

enum class KeyKind : bool { lkey, rkey };

// The keys that other processes have in the protection domains that they share with this one.
class ImportedKeys {
 public:
  explicit ImportedKeys(const std::atomic<bool>& is_shared) : is_shared_(is_shared) {}

  // The calls below are needed only once this holds.
  bool may_have_any() const { return is_shared_.load(std::memory_order_acquire); }
  // What the key grants in `domain`, or with 0 in any domain.
  virtual std::optional<Grant> find(Domain domain, KeyKind kind, Key key) = 0;
  // Runs an atomic while no other process runs one in that domain.
  virtual void run_alone(Domain domain, const std::function<void()>& atomic) = 0;

 protected:
  ~ImportedKeys() = default;

 private:
  const std::atomic<bool>& is_shared_;
};

// Read-only checks on this process's table or a local peer's.
class KeyView {
 public:
  explicit KeyView(const KeyEntry* rows) : rows_(rows) {}

  const KeyEntry* find(Key key) const {
    const KeyEntry& row = rows_[row_index(key)];
    return key != Key{} && row.live.load(std::memory_order_acquire) == key ? &row : nullptr;
  }

  // Only a region has an lkey.
  const KeyEntry* find_local(Key lkey) const {
    const KeyEntry* found = find(Key{raw(lkey) ^ row(row_index(lkey)).lkey_xor});
    return found != nullptr && found->kind == KeyEntry::Kind::region ? found : nullptr;
  }

  // Null unless this process shares a protection domain.
  ImportedKeys* imported() const {
    return imported_ != nullptr && imported_->may_have_any() ? imported_ : nullptr;
  }
  void import_from(ImportedKeys& keys) { imported_ = &keys; }
  std::optional<Grant> find_imported(Domain domain, KeyKind kind, Key key) const {
    return imported() != nullptr ? imported_->find(domain, kind, key) : std::nullopt;
  }

  const KeyEntry& row(uint32_t index) const { return rows_[index]; }

  // Rows are allocated in order, so the loop ends at the first one that was never used.
  template <typename Visit>
  void for_each_region(Visit visit) const {
    for (uint32_t index = 1; index < key_rows && rows_[index].name != Key{}; ++index) {
      if (rows_[index].kind == KeyEntry::Kind::region) visit(rows_[index]);
    }
  }

  // Checks a whole remote range, and translates `size` bytes from `offset` in it. An empty range
  // needs no key.
  Failure translate_remote(AccessContext access_context, uint32_t rights, Key key, uint64_t address,
                           uint64_t length, uint64_t offset, uint64_t size, Segments& out) const;

  // Checks and translates the SGEs that hold `size` bytes from `offset`, which the list must have.
  Failure translate_local(Domain domain, uint32_t rights, std::span<const ibv_sge> sges,
                          uint64_t offset, uint64_t size, Segments& out) const;

 private:
  const KeyEntry* rows_;
  ImportedKeys* imported_ = nullptr;
};

}  // namespace urnic::core
