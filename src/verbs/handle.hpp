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

  static Owner* find(const void* abi) {
    const auto* cell = static_cast<const Cell*>(abi);
    return cell != nullptr && cell->self == cell ? static_cast<Owner*>(cell->handle) : nullptr;
  }

  static Owner& require(const void* abi) {
    Owner* owner = find(abi);
    if (owner == nullptr) {
      base::refuse(EINVAL, "the {} is {}", Owner::noun,
                   abi == nullptr ? "null" : "not a live one: it was destroyed, or never created");
    }
    return *owner;
  }

 protected:
  Handle() : cell_(take_cell()) { *cell_ = {{}, cell_, this}; }
  ~Handle() {
    cell_->handle = nullptr;
    pool().resting.push_back(cell_);
  }

 private:
  struct Cell {
    Abi abi;
    const Cell* self;
    Handle* handle;
  };

  struct Pool {
    std::deque<Cell> cells;
    std::deque<Cell*> resting;
  };

  static Pool& pool() {
    static auto* const instance = new Pool;
    return *instance;
  }

  static Cell* take_cell() {
    constexpr size_t min_resting = 64;
    if (pool().resting.size() <= min_resting) return &pool().cells.emplace_back();
    Cell* cell = pool().resting.front();
    pool().resting.pop_front();
    return cell;
  }

  Cell* cell_;
};

}  // namespace urnic::verbs
