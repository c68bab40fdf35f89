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

  Dm(Context& context, size_t length);

  // Refuses a range outside the allocation.
  Bytes range(uint64_t offset, size_t length) const;
  // Like hardware, also refuses one that is not made of whole 32-bit words.
  std::byte* words(uint64_t offset, size_t length) const;

  Quota quota;
  base::Mapping memory;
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
  ~Mr() override;

  const core::KeyEntry& entry() const { return *adapter().nic().keys.find(key); }
  bool is_free() const override { return entry().bound_windows == 0; }
  void prepare_to_destroy() const;

  Quota quota;
  Use<Pd> pd;
  Use<Dm> device_memory;
  Pin pin;
  Key key;
};

struct Mw final : Object, Handle<Mw, ibv_mw> {
  static constexpr std::string_view noun = "memory window";

  Mw(Context& context, Pd& pd, ibv_mw_type type);
  ~Mw() override;

  Quota quota;
  Use<Pd> pd;
  Key key;
};

}  // namespace urnic::verbs
