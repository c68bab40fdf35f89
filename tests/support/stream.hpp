// Sends plain values over a connected socket. The two ends of a test synchronize through it.
#pragma once

#include <sys/socket.h>
#include <unistd.h>

#include <stdexcept>

namespace urnic::test {

class Stream {
 public:
  explicit Stream(int socket) : socket_(socket) {}
  Stream(const Stream&) = delete;
  ~Stream() { close(socket_); }

  void put_bytes(const void* bytes, size_t size) const {
    if (send(socket_, bytes, size, MSG_NOSIGNAL) != static_cast<ssize_t>(size)) throw_closed();
  }
  void get_bytes(void* bytes, size_t size) const {
    if (recv(socket_, bytes, size, MSG_WAITALL) != static_cast<ssize_t>(size)) throw_closed();
  }

  template <typename Value>
  void put(const Value& value) const {
    put_bytes(&value, sizeof value);
  }
  template <typename Value>
  Value get() const {
    Value value{};
    get_bytes(&value, sizeof value);
    return value;
  }

 private:
  [[noreturn]] static void throw_closed() { throw std::runtime_error("the other end has gone"); }

  int socket_;
};

}  // namespace urnic::test
