// Owners of file descriptors, and the small calls on them that every layer needs.
//
// These use raw system calls: libc's wrappers are cancellation points, and a thread of the program
// must not be cancelled while it holds our lock.
#pragma once

#include <sys/socket.h>

#include <atomic>
#include <utility>

#include "base/bytes.hpp"

namespace urnic::base {

class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    std::swap(epoch_, other.epoch_);
    return *this;
  }
  ~Descriptor() { close(); }

  int get() const { return epoch_ == current_epoch ? number_ : -1; }
  explicit operator bool() const { return get() >= 0; }
  void close();
  // Gives the number up without closing it.
  int release() {
    const int number = get();
    number_ = -1;
    return number;
  }
  // Releases every descriptor, because the program has closed them and may reuse the numbers.
  static void disown_all() { ++current_epoch; }

 private:
  static inline std::atomic<uint32_t> current_epoch = 0;

  int number_ = -1;
  uint32_t epoch_ = current_epoch;
};

// A preloaded library, such as that of rsockets, must not see the adapter's own sockets.
int raw_socket(int domain, int type);

// Returns false if the descriptor would not take every byte.
bool write_all(int descriptor, ConstBytes bytes);

// Returns whether the kernel took the option.
template <typename Value>
bool set_option(const Descriptor& socket, int level, int name, const Value& value) {
  static_assert(sizeof value >= sizeof(int));
  return setsockopt(socket.get(), level, name, &value, sizeof value) == 0;
}

// Returns `value` unchanged if the socket has no such option.
template <typename Value>
Value get_option(int socket, int level, int name, Value value) {
  socklen_t size = sizeof value;
  getsockopt(socket, level, name, &value, &size);
  return value;
}

// An eventfd semaphore. Its descriptor is readable while the count is above zero.
class Semaphore {
 public:
  enum class Blocking : bool { no, yes };

  explicit Semaphore(Blocking blocking);
  int descriptor() const { return descriptor_.get(); }
  void post() const;
  // Decrements the count unless it is zero. Never blocks, whatever the descriptor's mode.
  bool try_take() const;

 private:
  Descriptor descriptor_;
};

}  // namespace urnic::base
