// The region that a queue used last, so that the short path need not look its key up again.
#pragma once

#include "adapter/core/key_table.hpp"

namespace urnic::core {

// A range that a key grants, and where this process sees it. It holds while a count of withdrawals
// stays as it was.
struct CachedRegion {
  Key key{};
  uint32_t access = 0;
  uint64_t withdrawals = UINT64_MAX;
  uint64_t start = 0;
  uint64_t length = 0;
  uint64_t shift = 0;  // From an address in the range to its place here.

  [[gnu::always_inline]] bool grants(Key wanted, uint64_t withdrawals_now, uint32_t rights,
                                     uint64_t address, uint32_t size) const {
    uint64_t end = 0;
    return wanted == key && withdrawals_now == withdrawals && (access & rights) == rights &&
           !__builtin_add_overflow(address - start, size, &end) && end <= length;
  }
  std::byte* at(uint64_t address) const { return pointer_at(address + shift); }
};

// For this process's own regions. With the short path on, a region's lkey and rkey are the same.
class KeyCache {
 public:
  KeyCache(const KeyTable& keys, Domain domain) : keys_(keys), domain_(domain) {}

  // If this holds, at() is the place of `address`. It fails for all but a plain region.
  [[gnu::always_inline]] bool grants(Key key, uint32_t rights, uint64_t address, uint32_t size) {
    if (region_.grants(key, keys_.withdrawals(), rights, address, size)) [[likely]]
      return true;
    return look_up(key, rights, address, size);
  }
  std::byte* at(uint64_t address) const { return region_.at(address); }

 private:
  [[gnu::noinline]] bool look_up(Key key, uint32_t rights, uint64_t address, uint32_t size) {
    const KeyEntry* row = keys_.find_local(key);
    if (row == nullptr) return false;
    const Grant& grant = row->grant;
    if (grant.domain != domain_ || !grant.is_plain() || !grant.covers(address, size)) {
      return false;
    }
    region_ = {key,         grant.access, keys_.withdrawals(),
               grant.start, grant.length, grant.host - grant.start};
    return (grant.access & rights) == rights;
  }

  const KeyTable& keys_;
  Domain domain_;
  CachedRegion region_;
};

}  // namespace urnic::core
