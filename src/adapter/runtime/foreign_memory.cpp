#include "adapter/runtime/foreign_memory.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.hpp"

namespace urnic::runtime {
namespace {

using fabric::ContextFile;

base::Descriptor open_state_of(const ContextFile::Member& owner) {
  const std::string path = base::format("/proc/{}/fd/{}", owner.pid, owner.state_descriptor);
  base::Descriptor state(
      static_cast<int>(syscall(SYS_openat, AT_FDCWD, path.c_str(), O_RDWR | O_CLOEXEC)));
  if (!state && errno != ENOENT) base::throw_errno("open " + path);
  if (base::FileId::of(state.get()) != owner.state)
    base::refuse(ENOENT, "process {}, which had that object, has gone", owner.pid);
  return state;
}

}  // namespace

ForeignMemory::ForeignMemory(std::shared_ptr<ContextFile> file, const ContextFile::Member& owner)
    : ForeignMemory(std::move(file), owner, open_state_of(owner)) {}

ForeignMemory::ForeignMemory(std::shared_ptr<ContextFile> file, const ContextFile::Member& owner,
                             const base::Descriptor& state)
    : file_(std::move(file)), owner_(owner), state_(state) {
  uint8_t byte = 0;
  if (!copy(SYS_process_vm_readv, &byte, owner.state_address, 1)) {
    base::refuse(EPERM,
                 "cannot reach the memory of process {}, since cross-memory attach is forbidden\n"
                 "  fix: see `urnic doctor`; under Yama, also leave --wire out",
                 owner.pid);
  }
  if (!fabric::mark_domains_shared(state)) base::throw_errno("write to another process's state");
}

const core::KeyEntry* ForeignMemory::find(core::Domain domain, core::KeyKind kind, Key key) {
  if (!is_alive() || !state_.map(key)) return nullptr;
  const core::KeyView keys = state_.keys();
  const core::KeyEntry* row = kind == core::KeyKind::lkey ? keys.find_local(key) : keys.find(key);
  if (row == nullptr || row->grant.domain != domain || !row->grant.is_plain() ||
      row->kind == core::KeyEntry::Kind::window_type_2) {
    return nullptr;
  }
  recent_keys_[look_ups_++ % recent_keys_.size()] = row->name;
  return row;
}

const core::KeyEntry* ForeignMemory::region_in_row(core::Domain domain, uint32_t row) {
  if (row >= core::key_rows || !state_.map(Key{row << 8})) return nullptr;
  const core::KeyEntry& entry = state_.keys().row(row);
  return find(domain, core::KeyKind::lkey, entry.lkey()) == &entry ? &entry : nullptr;
}

bool ForeignMemory::is_registered(base::Range range) const {
  const auto is_granted_by = [&](Key key) {
    const core::KeyEntry* row = state_.keys().find(key);
    return row != nullptr &&
           core::Grant{.start = row->grant.host, .length = row->grant.length}.covers(range.begin,
                                                                                     range.size());
  };
  const auto is_allocated_in = [&](const ContextFile::Row& row) {
    return row.kind == ContextFile::Row::Kind::device_memory && row.owner.state == owner_.state &&
           range.within(row.memory) == range;
  };
  if (!is_alive()) return false;
  if (std::ranges::any_of(recent_keys_, is_granted_by) ||
      std::ranges::any_of(file_->rows(), is_allocated_in))
    return true;
  for (uint32_t row = 1; row < core::key_rows && state_.has_mapped(Key{row << 8}); ++row) {
    if (is_granted_by(state_.keys().row(row).name)) return true;
  }
  return false;
}

bool ForeignMemory::copy(long call, const void* local, uint64_t address, size_t size) const {
  const iovec here{const_cast<void*>(local), size};
  const iovec there{pointer_at(address), size};
  return syscall(call, owner_.pid, &here, 1, &there, 1, 0) == static_cast<long>(size);
}

bool ForeignMemory::load(uint64_t offset, Bytes into) {
  const ContextFile::Lock lock(*file_);
  return is_registered({offset, offset + into.size()}) &&
         copy(SYS_process_vm_readv, into.data(), offset, into.size());
}

bool ForeignMemory::store(uint64_t offset, ConstBytes from) {
  const ContextFile::Lock lock(*file_);
  const size_t body = from.size() - std::min(from.size(), core::tail_bytes);
  return is_registered({offset, offset + from.size()}) &&
         (body == 0 || copy(SYS_process_vm_writev, from.data(), offset, body)) &&
         copy(SYS_process_vm_writev, from.data() + body, offset + body, from.size() - body);
}

// The adapters of all the processes hold the lock for their atomics in a shared domain.
bool ForeignMemory::compare_swap(uint64_t offset, uint64_t& seen, uint64_t desired) {
  const ContextFile::Lock lock(*file_);
  const uint64_t expected = seen;
  return load(offset, writable_bytes_of(seen)) &&
         (seen != expected || store(offset, bytes_of(desired)));
}

}  // namespace urnic::runtime
