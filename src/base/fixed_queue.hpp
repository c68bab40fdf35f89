// A first-in, first-out queue of bounded length that allocates once, when it is first used.
#pragma once

#include <cassert>
#include <cstddef>
#include <vector>

namespace urnic::base {

template <typename Item, size_t Capacity>
class FixedQueue {
 public:
  bool empty() const { return size_ == 0; }
  bool full() const { return size_ == Capacity; }
  size_t size() const { return size_; }

  Item& operator[](size_t index) {
    assert(index < size_);
    return items_[(first_ + index) % Capacity];
  }
  Item& front() { return (*this)[0]; }
  Item& back() { return (*this)[size_ - 1]; }

  void push_back(const Item& item) {
    assert(!full());
    items_.resize(Capacity);
    (*this)[size_++] = item;
  }
  void pop_front() {
    assert(!empty());
    first_ = (first_ + 1) % Capacity;
    --size_;
  }
  void pop_back() {
    assert(!empty());
    --size_;
  }
  void clear() { size_ = 0; }

 private:
  std::vector<Item> items_;
  size_t first_ = 0;
  size_t size_ = 0;
};

}  // namespace urnic::base
