// The functions of rsockets. Each forwards to its namesake in the librdmacm that is installed.
#include <poll.h>
#include <sys/select.h>

#include <atomic>

#include "adapter/abi/rdmacm/calls.hpp"

#define URNIC_VISIBLE extern "C" __attribute__((visibility("default")))

namespace {

template <typename Result, typename... Args>
Result forward(std::atomic<void*>& function, const char* name, Args... arguments) {
  if (function == nullptr) function = urnic_rdmacm_calls.find_rsocket_function(name);
  if (function == nullptr) return -1;
  return reinterpret_cast<Result (*)(Args...)>(function.load())(arguments...);
}

}  // namespace

// Each takes at most six integers or pointers, which all travel in registers.
#define URNIC_RSOCKET(name)                                                         \
  URNIC_VISIBLE long forward_##name(long, long, long, long, long, long) asm(#name); \
  long forward_##name(long a, long b, long c, long d, long e, long f) {             \
    static std::atomic<void*> function;                                             \
    return forward<long>(function, #name, a, b, c, d, e, f);                        \
  }

// Programs such as rping use these two on ordinary descriptors, and need no rsockets for that.
URNIC_VISIBLE int rpoll(pollfd* descriptors, nfds_t count, int timeout_ms) {
  static std::atomic<void*> function;
  return urnic_rdmacm_calls.has_loaded_rsockets()
             ? forward<int>(function, __func__, descriptors, count, timeout_ms)
             : poll(descriptors, count, timeout_ms);
}

URNIC_VISIBLE int rselect(int count, fd_set* readable, fd_set* writable, fd_set* exceptional,
                          timeval* timeout) {
  static std::atomic<void*> function;
  return urnic_rdmacm_calls.has_loaded_rsockets()
             ? forward<int>(function, __func__, count, readable, writable, exceptional, timeout)
             : select(count, readable, writable, exceptional, timeout);
}

URNIC_RSOCKET(raccept)
URNIC_RSOCKET(rbind)
URNIC_RSOCKET(rclose)
URNIC_RSOCKET(rconnect)
URNIC_RSOCKET(rfcntl)
URNIC_RSOCKET(rgetpeername)
URNIC_RSOCKET(rgetsockname)
URNIC_RSOCKET(rgetsockopt)
URNIC_RSOCKET(riomap)
URNIC_RSOCKET(riounmap)
URNIC_RSOCKET(riowrite)
URNIC_RSOCKET(rlisten)
URNIC_RSOCKET(rread)
URNIC_RSOCKET(rreadv)
URNIC_RSOCKET(rrecv)
URNIC_RSOCKET(rrecvfrom)
URNIC_RSOCKET(rrecvmsg)
URNIC_RSOCKET(rsend)
URNIC_RSOCKET(rsendmsg)
URNIC_RSOCKET(rsendto)
URNIC_RSOCKET(rsetsockopt)
URNIC_RSOCKET(rshutdown)
URNIC_RSOCKET(rsocket)
URNIC_RSOCKET(rwrite)
URNIC_RSOCKET(rwritev)
URNIC_RSOCKET(repoll_create)
URNIC_RSOCKET(repoll_ctl)
URNIC_RSOCKET(repoll_wait)
