// What the machine's own mechanisms achieve with nothing on top. Prints microseconds one way, or
// GB/s.
//
//   bare attach|shared|eventfd|udp|tcp latency|bandwidth BYTES MILLISECONDS
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <iostream>

#include "stopwatch.hpp"
#include "support/node.hpp"

namespace urnic::test {
namespace {

// Each medium carries messages between side 0, the parent, and side 1, its child. In a stream,
// side 1 calls drain() instead of receive().

uint8_t* map_shared(size_t size) {
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  check(start == MAP_FAILED ? -1 : 0, "mmap");  // NOLINT(performance-no-int-to-ptr)
  return static_cast<uint8_t*>(start);
}

// One side stores into the other's memory, which watches the last byte.
template <bool Shared>
class Memory {
 public:
  explicit Memory(size_t size) : size_(size), source_(map_memory(size)) {
    fill_pattern({source_, size}, 1);
    for (uint8_t*& target : targets_) target = Shared ? map_shared(size) : map_memory(size);
  }

  void send(size_t side, pid_t peer) {
    source_[size_ - 1] = ++sent_;
    if constexpr (Shared) {
      std::memcpy(targets_[1 - side], source_, size_ - 1);
      std::atomic_ref(targets_[1 - side][size_ - 1]).store(sent_, std::memory_order_release);
    } else {
      const iovec local{source_, size_};
      const iovec remote{targets_[1 - side], size_};
      check(process_vm_writev(peer, &local, 1, &remote, 1, 0) < 0 ? -1 : 0, "process_vm_writev");
    }
  }

  void receive(size_t side) {
    ++received_;
    while (std::atomic_ref(targets_[side][size_ - 1]).load() != received_) continue;
  }

  static void drain() { pause(); }

 private:
  size_t size_;
  uint8_t* source_;
  std::array<uint8_t*, 2> targets_{};
  uint8_t sent_ = 0;
  uint8_t received_ = 0;
};

// Each side sleeps until the other wakes it. No bytes move.
class Eventfds {
 public:
  explicit Eventfds(size_t /*size*/) {}

  void send(size_t side, pid_t /*peer*/) { check(eventfd_write(events_[1 - side], 1), "write"); }
  void receive(size_t side) {
    eventfd_t count = 0;
    check(eventfd_read(events_[side], &count), "read");
  }
  void drain() { receive(1); }

 private:
  std::array<int, 2> events_{eventfd(0, 0), eventfd(0, 0)};
};

void set_option(int socket, int level, int name, int value) {
  check(setsockopt(socket, level, name, &value, sizeof value), "setsockopt");
}

int bound_socket(int type) {
  const int descriptor = socket(AF_INET, type, 0);
  const sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
  check(bind(descriptor, reinterpret_cast<const sockaddr*>(&address), sizeof address), "bind");
  return descriptor;
}

void connect_to(int from, int to) {
  sockaddr address{};
  socklen_t size = sizeof address;
  check(getsockname(to, &address, &size), "getsockname");
  check(connect(from, &address, size), "connect");
}

// Datagrams of 4 KiB, as many in a call as the kernel takes. A shared word keeps a sender from
// overflowing its receiver.
class Udp {
 public:
  explicit Udp(size_t size)
      : message_(size, 1), taken_(reinterpret_cast<Count*>(map_shared(2 * sizeof(Count)))) {
    for (const size_t side : {0, 1}) {
      connect_to(sockets_[side], sockets_[1 - side]);
      set_option(sockets_[side], SOL_SOCKET, SO_RCVBUF, 1 << 20);
      if (size <= datagram_bytes) continue;
      set_option(sockets_[side], SOL_UDP, UDP_SEGMENT, datagram_bytes);
      set_option(sockets_[side], SOL_UDP, UDP_GRO, 1);
    }
    int buffer_bytes = 0;
    socklen_t length = sizeof buffer_bytes;
    getsockopt(sockets_[0], SOL_SOCKET, SO_RCVBUF, &buffer_bytes, &length);
    window_calls_ = std::max<size_t>(buffer_bytes / 4 / (std::min(size, call_bytes) + 1024), 1);
  }

  void send(size_t side, pid_t /*peer*/) {
    for (size_t done = 0; done < message_.size(); done += call_bytes, ++calls_) {
      while (calls_ == allowed_calls_) allowed_calls_ = taken_[1 - side].calls + window_calls_;
      const size_t size = std::min(message_.size() - done, call_bytes);
      check(::send(sockets_[side], &message_[done], size, 0) < 0 ? -1 : 0, "send");
    }
  }

  void receive(size_t side) {
    for (size_t done = 0; done < message_.size(); done += call_bytes) {
      while (recv(sockets_[side], &message_[done], message_.size() - done, MSG_DONTWAIT) < 0)
        continue;
      ++taken_[side].calls;
    }
  }

  void drain() { receive(1); }

 private:
  static constexpr size_t datagram_bytes = 4096;
  static constexpr size_t call_bytes = 15 * datagram_bytes;

  struct alignas(128) Count {
    std::atomic<uint64_t> calls;
  };

  std::vector<uint8_t> message_;
  Count* taken_;
  std::array<int, 2> sockets_{bound_socket(SOCK_DGRAM), bound_socket(SOCK_DGRAM)};
  uint64_t window_calls_ = 0;
  uint64_t calls_ = 0;
  uint64_t allowed_calls_ = 0;
};

class Tcp {
 public:
  explicit Tcp(size_t size) : message_(size, 1) {
    const int listener = bound_socket(SOCK_STREAM);
    check(listen(listener, 1), "listen");
    sockets_[0] = bound_socket(SOCK_STREAM);
    connect_to(sockets_[0], listener);
    sockets_[1] = accept(listener, nullptr, nullptr);
    for (const int socket : sockets_) set_option(socket, SOL_TCP, TCP_NODELAY, 1);
  }

  void send(size_t side, pid_t /*peer*/) {
    check(::send(sockets_[side], message_.data(), message_.size(), 0) < 0 ? -1 : 0, "send");
  }

  void receive(size_t side) {
    for (size_t done = 0; done < message_.size();) {
      done += std::max<ssize_t>(
          recv(sockets_[side], &message_[done], message_.size() - done, MSG_DONTWAIT), 0);
    }
  }

  void drain() { receive(1); }

 private:
  std::vector<uint8_t> message_;
  std::array<int, 2> sockets_{};
};

template <typename Medium>
double measure(bool is_ping_pong, size_t size, std::chrono::milliseconds length) {
  Medium medium(size);
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (;;) {
      if (is_ping_pong) {
        medium.receive(1);
        medium.send(1, parent);
      } else {
        medium.drain();
      }
    }
  }
  const double seconds = seconds_each(length, [&](uint64_t count) {
    for (; count != 0; --count) {
      medium.send(0, child);
      if (is_ping_pong) medium.receive(0);
    }
  });
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  return is_ping_pong ? seconds / 2 * 1e6 : static_cast<double>(size) / seconds / 1e9;
}

}  // namespace
}  // namespace urnic::test

int main(int count, char** arguments) {
  using namespace urnic::test;
  for (const auto& [name, run] :
       {std::pair("attach", &measure<Memory<false>>), std::pair("shared", &measure<Memory<true>>),
        std::pair("eventfd", &measure<Eventfds>), std::pair("udp", &measure<Udp>),
        std::pair("tcp", &measure<Tcp>)}) {
    if (count != 5 || std::string_view(arguments[1]) != name) continue;
    const bool is_ping_pong = std::string_view(arguments[2]) == "latency";
    std::cout << run(is_ping_pong, std::stoul(arguments[3]), 1ms * std::stol(arguments[4])) << '\n';
    return 0;
  }
  std::cerr << "usage: bare attach|shared|eventfd|udp|tcp latency|bandwidth BYTES MILLISECONDS\n";
  return 2;
}
