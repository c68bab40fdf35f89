// Atomics in memory that other processes use. A release build has plain std::atomic. Other builds
// let the simulator switch threads at each access, and delay stores as a store buffer does.
#pragma once

#include <atomic>

#include "base/bytes.hpp"

namespace urnic::base {

#ifdef NDEBUG

template <typename Value>
using SharedAtomic = std::atomic<Value>;

inline void full_fence() { std::atomic_thread_fence(std::memory_order_seq_cst); }

#else

struct MemoryModel {
  virtual void load(const void* place, Bytes value) = 0;
  virtual void store(void* place, ConstBytes value) = 0;
  virtual void fence() = 0;
};

inline MemoryModel* memory_model = nullptr;

inline void full_fence() {
  memory_model != nullptr ? memory_model->fence()
                          : std::atomic_thread_fence(std::memory_order_seq_cst);
}

template <typename Value>
class SharedAtomic {
 public:
  Value load(std::memory_order order = std::memory_order_seq_cst) const {
    Value value = value_.load(order);
    if (memory_model != nullptr) memory_model->load(&value_, writable_bytes_of(value));
    return value;
  }
  void store(Value value, std::memory_order order = std::memory_order_seq_cst) {
    if (memory_model == nullptr || order == std::memory_order_seq_cst)
      return fenced().store(value, order);
    memory_model->store(&value_, bytes_of(value));
  }
  Value exchange(Value value) { return fenced().exchange(value); }
  bool compare_exchange_strong(Value& seen, Value value) {
    return fenced().compare_exchange_strong(seen, value);
  }

 private:
  std::atomic<Value>& fenced() {
    if (memory_model != nullptr) memory_model->fence();
    return value_;
  }

  std::atomic<Value> value_;
};

#endif

template <typename Value>
[[gnu::always_inline]] inline void store_and_fence(SharedAtomic<Value>& place, Value value) {
  place.exchange(value);
  // On x86-64 the exchange is a full fence by itself.
#ifndef __x86_64__
  full_fence();
#endif
}

}  // namespace urnic::base
