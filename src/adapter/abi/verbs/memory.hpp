// Memory regions, memory windows and device memory.
#pragma once

#include "adapter/abi/verbs/domains.hpp"

namespace urnic::verbs {

// Newer headers have added to the structure.
struct DmAbi : ibv_dm {
  std::array<void*, 4> newer_operations;
};

struct Dm final : Object, Handle<Dm, DmAbi> {
  static constexpr std::string_view noun = "device memory";
  static constexpr bool survives_fork = true;

  struct Imported {
    uint32_t handle;
  };

  Dm(Context& context, size_t length);
  Dm(Context& context, Imported imported);

  // The address for the DMA engine. Refuses a range outside the allocation.
  uint64_t locate(uint64_t offset, size_t length) const;
  // Like hardware, also refuses one that is not made of whole 32-bit words.
  core::Segments words(uint64_t offset, size_t length) const;

  Quota quota;
  base::Mapping memory;
  base::Range addresses;
  std::optional<runtime::SharedDomains::Listing> listing;
  bool is_imported = false;

 private:
  void publish_handle(uint32_t handle) const;
};

// Under --strict, a region's share of RLIMIT_MEMLOCK.
class Pin {
 public:
  // Device memory has no `auditor`.
  Pin(strict::Auditor* auditor, const core::Grant& grant) : auditor_(auditor) { move_to(grant); }
  Pin(const Pin&) = delete;
  ~Pin() { move_to({}); }

  void move_to(const core::Grant& grant) {
    if (auditor_ != nullptr) bytes_ = auditor_->pin(grant, bytes_);
  }

 private:
  strict::Auditor* auditor_;
  uint64_t bytes_ = 0;
};

struct Mr final : Object, Handle<Mr, ibv_mr> {
  static constexpr std::string_view noun = "memory region";

  Mr(Context& context, Pd& pd, const core::Grant& grant, Dm* device_memory);
  // Imports the region that has this handle. It stays its owner's, and has no `key` here.
  Mr(Context& context, Pd& pd, uint32_t handle);
  ~Mr() override;

  const core::KeyEntry& entry() const { return *adapter().nic().keys.find(key); }
  bool is_free() const override { return is_imported || entry().bound_windows == 0; }
  void prepare_to_destroy() const;

  Quota quota;
  Use<Pd> pd;
  Use<Dm> device_memory;
  std::unique_ptr<core::IndirectMemory> dma_buf;
  Pin pin;
  Key key{};
  bool is_imported = false;
};

// Checks the rights and the range of a region, but not the memory.
core::Grant grant_for(const Pd& pd, uint64_t address, uint64_t length, uint64_t iova,
                      uint32_t access);

ibv_mr* register_dma_buf(const char* function, ibv_pd* handle, uint64_t offset, size_t length,
                         uint64_t iova, int descriptor, int access);

struct Mw final : Object, Handle<Mw, ibv_mw> {
  static constexpr std::string_view noun = "memory window";

  Mw(Context& context, Pd& pd, ibv_mw_type type);
  ~Mw() override;

  Quota quota;
  Use<Pd> pd;
  Key key;
};

}  // namespace urnic::verbs
