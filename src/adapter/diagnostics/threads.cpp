#include "adapter/diagnostics/threads.hpp"

#include <fcntl.h>
#include <linux/futex.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>

#include "adapter/core/guarded_memory.hpp"
#include "base/error.hpp"
#include "base/memory_map.hpp"
#include "base/parse.hpp"
#include "base/text_file.hpp"

namespace urnic::snapshot {
namespace {

using Activity = Thread::Activity;

// Empty if the thread or the descriptor has gone.
std::string proc_text(const std::string& path) try {
  return base::read_all(base::open_file(path.c_str(), O_RDONLY), path, 1 << 20);
} catch (const base::Error&) {
  return {};
}

std::vector<int> numbers_in(const char* folder) {
  std::vector<int> numbers;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored))
    numbers.push_back(std::atoi(entry.path().filename().c_str()));
  return numbers;
}

struct SystemCall {
  long number;
  std::array<uint64_t, 6> arguments;
  uint64_t stack_pointer;
};

std::optional<SystemCall> blocking_call_of(pid_t thread) {
  const std::string text = proc_text(base::format("/proc/self/task/{}/syscall", thread));
  const std::vector<std::string_view> words = base::split(text, " ");
  if (words.size() != 9) return std::nullopt;
  const auto number = [&](size_t index) { return std::strtoull(words[index].data(), nullptr, 0); };
  SystemCall call{static_cast<long>(number(0)), {}, number(7)};
  for (size_t index = 0; index < call.arguments.size(); ++index)
    call.arguments[index] = number(index + 1);
  return call;
}

std::vector<int> descriptors_in_poll(uint64_t address, uint64_t count) {
  std::vector<int> descriptors;
  for (pollfd each{}; count-- != 0; address += sizeof each) {
    if (!core::guarded_copy(&each, pointer_at(address), sizeof each)) return {};
    if (each.fd >= 0) descriptors.push_back(each.fd);
  }
  return descriptors;
}

std::vector<int> descriptors_in_epoll(uint64_t set) {
  std::vector<int> descriptors;
  const std::string text = proc_text(base::format("/proc/self/fdinfo/{}", static_cast<int>(set)));
  for (const std::string_view line : base::split(text, "\n")) {
    if (line.starts_with("tfd:")) descriptors.push_back(std::atoi(line.data() + 4));
  }
  return descriptors;
}

void classify(const SystemCall& call, Thread& thread) {
  const auto& arguments = call.arguments;
  const auto sleep_on = [&](std::vector<int> descriptors, bool has_timeout) {
    if (!descriptors.empty()) thread.activity = Activity::sleeps;
    thread.descriptors = std::move(descriptors);
    thread.has_timeout = has_timeout;
  };
  switch (call.number) {
    case SYS_read:
    case SYS_readv:
    case SYS_recvfrom:
    case SYS_recvmsg:
    case SYS_accept:
    case SYS_accept4: return sleep_on({static_cast<int>(arguments[0])}, false);
#ifdef SYS_poll
    case SYS_poll:
      return sleep_on(descriptors_in_poll(arguments[0], arguments[1]),
                      static_cast<int>(arguments[2]) >= 0);
    case SYS_epoll_wait:
#endif
    case SYS_epoll_pwait:
      return sleep_on(descriptors_in_epoll(arguments[0]), static_cast<int>(arguments[3]) >= 0);
    case SYS_ppoll:
      return sleep_on(descriptors_in_poll(arguments[0], arguments[1]), arguments[2] != 0);
    case SYS_futex:
      if (arguments[3] == 0) thread.activity = Activity::awaits_thread;
      return;
    case SYS_wait4:
    case SYS_waitid: thread.activity = Activity::awaits_child; return;
    default: return;
  }
}

// Both families keep the port in the same place.
uint16_t port_from(int (*get_name)(int, sockaddr*, socklen_t*), int socket) {
  sockaddr_in6 address{};
  socklen_t size = sizeof address;
  get_name(socket, reinterpret_cast<sockaddr*>(&address), &size);
  return ntohs(address.sin6_port);
}

}  // namespace

std::vector<Thread> own_threads() {
  std::vector<Thread> threads;
  for (const int id : numbers_in("/proc/self/task")) {
    if (id != getpid() && proc_text(base::format("/proc/self/task/{}/comm", id)) == "urnic\n")
      continue;
    Thread& thread = threads.emplace_back(Thread{id});
    // A thread that polls may be the one that takes the snapshot.
    if (id == syscall(SYS_gettid)) continue;
    if (const std::optional<SystemCall> call = blocking_call_of(id)) classify(*call, thread);
  }
  return threads;
}

std::vector<Socket> own_sockets() {
  std::vector<Socket> sockets;
  for (const int descriptor : numbers_in("/proc/self/fd")) {
    const int state = base::get_option(descriptor, IPPROTO_TCP, TCP_INFO, tcp_info{}).tcpi_state;
    if (state == TCP_ESTABLISHED || state == TCP_LISTEN) {
      sockets.push_back(
          {descriptor, port_from(getsockname, descriptor), port_from(getpeername, descriptor)});
    } else if (const pid_t peer =
                   base::get_option(descriptor, SOL_SOCKET, SO_PEERCRED, ucred{}).pid;
               peer != 0 && base::get_option(descriptor, SOL_SOCKET, SO_ACCEPTCONN, 0) == 0) {
      sockets.push_back({.descriptor = descriptor, .peer_pid = peer});
    }
  }
  return sockets;
}

bool has_shared_memory(const std::string& trace) {
  const auto areas = base::listed_areas_in(base::all_addresses);
  return !areas || std::ranges::any_of(*areas, [&](const base::Area& area) {
    return area.shared && (area.protection & PROT_WRITE) != 0 &&
           !area.name.starts_with("/memfd:urnic") && area.name != trace;
  });
}

std::optional<uint64_t> stack_pointer_of(pid_t thread) {
  const std::optional<SystemCall> call = blocking_call_of(thread);
  return call ? std::optional(call->stack_pointer) : std::nullopt;
}

}  // namespace urnic::snapshot
