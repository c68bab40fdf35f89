#include "adapter/runtime/shared_domains.hpp"

#include <unistd.h>

#include "base/error.hpp"

namespace urnic::runtime {
namespace {

using FileLock = fabric::ContextFile::Lock;
using RowKind = SharedDomains::Row::Kind;

}  // namespace

SharedDomains::Listing::Listing(SharedDomains& domains, File file, Row row)
    : domains_(domains), file_(std::move(file)), row_(row) {
  row_.owner = domains.self_;
  // Made first, since nothing may fail after the row has been added.
  decltype(listings_) entry;
  if (row.kind == RowKind::domain) entry.emplace(row.domain, this);
  place_ = file_->add(row_);
  domains.listings_.merge(entry);
}

SharedDomains::Listing::~Listing() {
  // A forked child does not have the file's mapping.
  if (row_.owner.pid != getpid()) return;
  file_->remove(place_);
  const auto [first, end] = domains_.listings_.equal_range(row_.domain);
  const auto own =
      std::find_if(first, end, [this](const auto& each) { return each.second == this; });
  if (own != end) domains_.listings_.erase(own);
}

SharedDomains::SharedDomains(const fabric::Membership& membership, core::KeyTable& keys)
    : ImportedKeys(membership.shared_state().shares_domains),
      self_{base::FileId::of(membership.shared_state_file().get()), getpid(),
            membership.shared_state_file().get(), address_of(&membership.shared_state()),
            membership.slot()},
      is_shared_(membership.shared_state().shares_domains),
      keys_(keys) {
  keys.import_from(*this);
}

ForeignMemory& SharedDomains::memory_of(const File& file,
                                        const fabric::ContextFile::Member& owner) {
  const std::lock_guard lock(mutex_);
  return memories_.try_emplace({file.get(), owner.state.inode}, file, owner).first->second;
}

const SharedDomains::Listing* SharedDomains::listing_of(core::Domain domain) const {
  const auto found = listings_.find(domain);
  return found != listings_.end() ? found->second : nullptr;
}

template <typename Visit>
bool SharedDomains::any_sharer(const Listing& listing, Visit visit) {
  const FileLock lock(*listing.file_);
  return std::ranges::any_of(listing.file_->rows(), [&](const Row& row) {
    if (row.kind != RowKind::domain || row.handle != listing.row_.handle ||
        row.owner.state == self_.state) {
      return false;
    }
    try {
      return visit(row, memory_of(listing.file_, row.owner));
    } catch (const std::exception&) {
      // That process has gone, and its keys with it.
      return false;
    }
  });
}

std::optional<core::Domain> SharedDomains::import_domain(const File& file, uint32_t handle) {
  const FileLock lock(*file);
  std::optional<core::Domain> own;
  bool is_shared = false;
  for (const Row& row : file->rows()) {
    if (row.kind != RowKind::domain || row.handle != handle) continue;
    try {
      if (row.owner.state == self_.state) {
        own = row.domain;
      } else if (memory_of(file, row.owner).is_alive()) {
        is_shared = is_shared_ = true;
      }
    } catch (const base::Error& error) {
      if (error.code() != ENOENT) throw;
    }
  }
  if (!own && !is_shared) {
    base::refuse(ENOENT,
                 "no live process has a protection domain with handle {:#x} in this context",
                 handle);
  }
  return own;
}

SharedDomains::Region SharedDomains::import_region(core::Domain domain, uint32_t handle) {
  const Slot slot{static_cast<uint8_t>(handle >> 24)};
  const uint32_t index = handle & mask_24_bits;
  Region region{};
  const auto take = [&](const core::KeyEntry* row) {
    if (row != nullptr) region = {row->lkey(), row->name, row->grant.length};
    return row != nullptr;
  };
  if (slot == self_.slot && index < core::key_rows) {
    const core::KeyEntry& row = keys_.row(index);
    if (row.grant.domain == domain && take(keys_.find_local(row.lkey()))) return region;
  }
  const Listing* listing = listing_of(domain);
  if (listing == nullptr || !any_sharer(*listing, [&](const Row& row, ForeignMemory& memory) {
        return row.owner.slot == slot && take(memory.region_in_row(row.domain, index));
      })) {
    base::refuse(ENOENT, "the protection domain has no region of host memory with handle {:#x}",
                 handle);
  }
  return region;
}

base::Range SharedDomains::import_device_memory(const File& file, uint32_t handle) {
  const FileLock lock(*file);
  for (const Row& row : file->rows()) {
    if (row.kind != RowKind::device_memory || row.handle != handle) continue;
    const ForeignMemory& memory = memory_of(file, row.owner);
    return {memory.address_at(row.memory.begin), memory.address_at(row.memory.end)};
  }
  base::refuse(ENOENT, "this context has no device memory with handle {:#x}", handle);
}

void SharedDomains::await_accesses(core::Domain domain) {
  if (may_have_any()) run_alone(domain, [] {});
}

void SharedDomains::forget(const fabric::ContextFile& file) {
  std::erase_if(memories_, [&](const auto& each) { return each.first.first == &file; });
}

std::optional<core::Grant> SharedDomains::find(core::Domain domain, core::KeyKind kind, Key key) {
  const auto [first, end] = domain != core::Domain{}
                                ? listings_.equal_range(domain)
                                : std::pair(listings_.begin(), listings_.end());
  core::Grant grant;
  for (auto listing = first; listing != end; ++listing) {
    const auto has_key = [&](const Row& row, ForeignMemory& memory) {
      const core::KeyEntry* entry = memory.find(row.domain, kind, key);
      if (entry == nullptr) return false;
      grant = entry->grant;
      grant.domain = listing->first;
      grant.length = std::min(grant.length, ForeignMemory::offset_limit - grant.host);
      grant.host = memory.address_at(grant.host);
      return true;
    };
    if (any_sharer(*listing->second, has_key)) return grant;
  }
  return std::nullopt;
}

void SharedDomains::run_alone(core::Domain domain, const std::function<void()>& atomic) {
  std::optional<FileLock> lock;
  if (const Listing* listing = listing_of(domain)) lock.emplace(*listing->file_);
  atomic();
}

}  // namespace urnic::runtime
