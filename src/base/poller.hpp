// Calls back when descriptors become readable. The whole set is itself one pollable descriptor.
#pragma once

#include <functional>
#include <map>

#include "base/descriptor.hpp"

namespace urnic::base {

// Each poll is a system call, so a socket that has long been idle is polled only now and then.
inline constexpr uint64_t polls_until_idle = 4096;
constexpr bool is_poll_due(uint64_t empty_polls) {
  return empty_polls < polls_until_idle || empty_polls % 512 == 0;
}

class Watch;

class Poller {
 public:
  Poller();

  int descriptor() const { return epoll_.get(); }
  // Runs the callbacks of what is readable now, and returns whether there was any.
  bool dispatch();
  // Runs no callback, and changes nothing. Returns whether any descriptor was readable.
  bool for_each_ready(const std::function<void(int)>& visit) const;
  // In a forked child: closes every descriptor without disturbing the parent's set.
  void abandon();

 private:
  friend class Watch;

  Descriptor epoll_;
  std::map<int, Watch*> watches_;
};

// Owns a descriptor, and keeps it in a poller's set. The callback may be called spuriously, and may
// destroy the watch as the last thing that it does.
class Watch {
 public:
  enum class Trigger : bool { while_readable, on_arrival };

  Watch(Poller& poller, Descriptor descriptor, std::function<void()> on_readable,
        Trigger trigger = Trigger::while_readable);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch() { close(); }

  const Descriptor& descriptor() const { return descriptor_; }
  // Whether the callback also comes while the descriptor is writable. For `while_readable` only.
  void want_output(bool wanted);
  Descriptor release();
  void close() { release(); }

 private:
  friend class Poller;

  Poller& poller_;
  Descriptor descriptor_;
  std::function<void()> on_readable_;
  bool wants_output_ = false;
};

}  // namespace urnic::base
