// The C structures that programs hold. Their memory is never freed, so a handle that has been
// destroyed is recognised, even by the inline functions of verbs.h, instead of causing a crash.
#pragma once

#include <deque>

#include "base/error.hpp"

namespace urnic::verbs {

// A base of `Owner`, whose `noun` names it in errors. Needs the adapter's lock.
template <typename Owner, typename Abi>
class Handle {
 public:
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;

  Abi& abi() const { return cell_->abi; }

  // Whether a handle, which must not be null, is or once was one of these. It needs no lock.
  static bool is_handle(const void* abi) { return static_cast<const Cell*>(abi)->self == abi; }

  static Owner* find(const void* abi) {
    return abi != nullptr && is_handle(abi)
               ? static_cast<Owner*>(static_cast<const Cell*>(abi)->handle)
               : nullptr;
  }

  [[gnu::always_inline]] static Owner& require(const void* abi) {
    Owner* owner = find(abi);
    if (owner == nullptr) refuse(abi);
    return *owner;
  }

 protected:
  Handle() : cell_(take_cell()) { *cell_ = {{}, cell_, this}; }
  ~Handle() {
    cell_->handle = nullptr;
    Pool& all = pool();
    (all.quarantined++ == 0 ? all.first_quarantined : all.last_quarantined->next_quarantined) =
        cell_;
    all.last_quarantined = cell_;
  }

 private:
  struct Cell {
    Abi abi;
    const Cell* self;
    Handle* handle;
    Cell* next_quarantined;
  };

  struct Pool {
    std::deque<Cell> cells;
    // Linked through the cells, so that destroying needs no memory.
    Cell* first_quarantined = nullptr;
    Cell* last_quarantined = nullptr;
    size_t quarantined = 0;
  };

  [[noreturn, gnu::noinline]] static void refuse(const void* abi) {
    base::refuse(EINVAL, "the {} is {}", Owner::noun,
                 abi == nullptr ? "null" : "not a live one: it was destroyed, or never created");
  }

  static Pool& pool() {
    static auto* const instance = new Pool;
    return *instance;
  }

  static Cell* take_cell() {
    constexpr size_t min_quarantined = 64;
    Pool& all = pool();
    if (all.quarantined <= min_quarantined) return &all.cells.emplace_back();
    --all.quarantined;
    return std::exchange(all.first_quarantined, all.first_quarantined->next_quarantined);
  }

  Cell* cell_;
};

}  // namespace urnic::verbs
