// An adapter's protection domains and device memory as other processes can import them, and the
// keys that those processes have in the same domains.
#pragma once

#include <map>
#include <mutex>

#include "adapter/core/key_table.hpp"
#include "adapter/runtime/foreign_memory.hpp"
#include "fabric/membership.hpp"

namespace urnic::runtime {

// ImportedKeys is also called with only a shard's lock. All else needs the adapter's.
class SharedDomains final : public core::ImportedKeys {
 public:
  using File = std::shared_ptr<fabric::ContextFile>;
  using Row = fabric::ContextFile::Row;

  // A row of this process, which lasts as long as this object.
  class Listing {
   public:
    Listing(SharedDomains& domains, File file, Row row);
    Listing(const Listing&) = delete;
    ~Listing();

   private:
    friend class SharedDomains;

    SharedDomains& domains_;
    File file_;
    Row row_;
    uint32_t place_;
  };

  struct Region {
    Key lkey;
    Key rkey;
    uint64_t length;
  };

  SharedDomains(const fabric::Membership& membership, core::KeyTable& keys);

  uint32_t handle_of_region(Key key) const {
    return uint32_t{raw(self_.slot)} << 24 | core::row_index(key);
  }

  // These three refuse a handle that names nothing. The first returns this process's number for the
  // domain if it has one, and the last gives addresses that the DMA engine takes.
  std::optional<core::Domain> import_domain(const File& file, uint32_t handle);
  Region import_region(core::Domain domain, uint32_t handle);
  base::Range import_device_memory(const File& file, uint32_t handle);

  // Returns once no other process is using a key of this domain that has been withdrawn.
  void await_accesses(core::Domain domain);
  // Lets go of the other processes of a context that is being closed.
  void forget(const fabric::ContextFile& file);

  std::optional<core::Grant> find(core::Domain domain, core::KeyKind kind, Key key) override;
  void run_alone(core::Domain domain, const std::function<void()>& atomic) override;

 private:
  // Calls `visit` with each other live process that has the domain, until it returns true.
  template <typename Visit>
  bool any_sharer(const Listing& listing, Visit visit);
  ForeignMemory& memory_of(const File& file, const fabric::ContextFile::Member& owner);
  const Listing* listing_of(core::Domain domain) const;

  fabric::ContextFile::Member self_;
  std::atomic<bool>& is_shared_;
  const core::KeyTable& keys_;
  std::multimap<core::Domain, const Listing*> listings_;
  std::mutex mutex_;  // For `memories_`. It is taken after a file's lock.
  // By the context's file, and the inode of the process's shared state.
  std::map<std::pair<const fabric::ContextFile*, ino_t>, ForeignMemory> memories_;
};

}  // namespace urnic::runtime
