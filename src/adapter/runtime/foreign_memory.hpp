// The memory that another process has registered in a context that it shares with this one.
#pragma once

#include "fabric/context_file.hpp"
#include "fabric/peer_state.hpp"

namespace urnic::runtime {

// Its offsets are the other process's addresses. Each access holds the file's lock and checks that
// the range is still registered, and the owner takes that lock before a deregistration returns.
class ForeignMemory final : public core::IndirectMemory {
 public:
  // Refuses if that process has gone, or its memory is out of reach.
  ForeignMemory(std::shared_ptr<fabric::ContextFile> file,
                const fabric::ContextFile::Member& owner);

  bool is_alive() const { return state_->is_alive(); }
  // These two need the file's lock. `domain` is the owner's number for it.
  const core::KeyEntry* find(core::Domain domain, core::KeyKind kind, Key key);
  const core::KeyEntry* region_in_row(core::Domain domain, uint32_t row);

  bool load(uint64_t offset, Bytes into) override;
  bool store(uint64_t offset, ConstBytes from) override;
  bool compare_swap(uint64_t offset, uint64_t& seen, uint64_t desired) override;

 private:
  ForeignMemory(std::shared_ptr<fabric::ContextFile> file, const fabric::ContextFile::Member& owner,
                const base::Descriptor& state);

  bool is_registered(base::Range range) const;
  bool copy(long call, const void* local, uint64_t address, size_t size) const;

  std::shared_ptr<fabric::ContextFile> file_;
  fabric::ContextFile::Member owner_;
  fabric::PeerState state_;
  // The keys that were looked up last. An access is nearly always through one of them.
  std::array<Key, 32> recent_keys_{};
  size_t look_ups_ = 0;
};

}  // namespace urnic::runtime
