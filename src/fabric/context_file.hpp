// The file behind a context's cmd_fd. It lists the context's protection domains and device memory,
// as the kernel would, so that a process which is given the descriptor can import them.
#pragma once

#include <pthread.h>

#include <array>

#include "adapter/core/key_entry.hpp"
#include "base/mapping.hpp"
#include "base/memory_map.hpp"
#include "fabric/fabric.hpp"

namespace urnic::fabric {

class ContextFile {
 public:
  // One process's adapter.
  struct Member {
    base::FileId state;  // Its shared state, which it has open as `state_descriptor`.
    pid_t pid;
    int state_descriptor;
    uint64_t state_address;
    Slot slot;
  };

  // A shared protection domain has a row for each process that uses it, all with one handle.
  struct Row {
    enum class Kind : uint8_t { vacant, domain, device_memory };

    Kind kind;
    uint32_t handle;
    Member owner;
    core::Domain domain;  // Its number in that process.
    base::Range memory;
  };

  // It is recursive, and a process may die with it.
  class Lock {
   public:
    explicit Lock(const ContextFile& file);
    Lock(const Lock&) = delete;
    ~Lock() { pthread_mutex_unlock(&mutex_); }

   private:
    pthread_mutex_t& mutex_;
  };

  ContextFile(const Fabric& fabric, uint8_t device);
  // Maps another context's file. The descriptor stays the caller's until adopt().
  explicit ContextFile(int descriptor);
  void adopt(int descriptor) { file_ = base::Descriptor(descriptor); }

  int descriptor() const { return file_.get(); }
  uint8_t device() const { return layout().device; }
  bool belongs_to(const Fabric& fabric) const;
  // Makes a process's own number for an object into a handle that no other process gives out.
  uint32_t handle_for(uint32_t number) const { return number ^ opening_ << 22; }

  // Returns the row's place.
  uint32_t add(const Row& row);
  void remove(uint32_t place);
  // Needs a Lock.
  std::span<const Row> rows() const;

 private:
  struct Layout {
    uint64_t signature;
    uint64_t fabric;
    uint8_t device;
    pthread_mutex_t mutex;
    uint32_t openings;
    uint32_t rows_used;
    uint32_t first_vacant;  // No row before this one is vacant.
    std::array<Row, 1U << 17> rows;
  };

  Layout& layout() const { return mapping_.as<Layout>(); }

  base::Descriptor file_;
  base::Mapping mapping_;
  uint32_t opening_ = 0;
};

}  // namespace urnic::fabric
