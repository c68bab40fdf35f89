// rsockets, and the few other calls that urnic leaves out.
#include <poll.h>
#include <sys/select.h>

#include "adapter/abi/rdmacm/calls.hpp"

#define URNIC_VISIBLE extern "C" __attribute__((visibility("default")))

// They ignore their arguments, so they are defined under other names than the declared ones.
#define URNIC_REFUSING(name, reason)               \
  URNIC_VISIBLE long refuse_##name() asm(#name);   \
  long refuse_##name() {                           \
    urnic_rdmacm_calls.unsupported(#name, reason); \
    return -1;                                     \
  }
#define URNIC_RSOCKET(name) URNIC_REFUSING(name, "urnic has no rsockets")

// Programs such as rping use these two on ordinary descriptors.
URNIC_VISIBLE int rpoll(pollfd* descriptors, nfds_t count, int timeout_ms) {
  return poll(descriptors, count, timeout_ms);
}

URNIC_VISIBLE int rselect(int count, fd_set* readable, fd_set* writable, fd_set* exceptional,
                          timeval* timeout) {
  return select(count, readable, writable, exceptional, timeout);
}

URNIC_REFUSING(rdma_get_remote_ece, "urnic has no enhanced connection options")
URNIC_REFUSING(rdma_set_local_ece, "urnic has no enhanced connection options")
URNIC_REFUSING(rdma_resolve_addrinfo, "urnic resolves names with rdma_getaddrinfo")
URNIC_REFUSING(rdma_query_addrinfo, "urnic resolves names with rdma_getaddrinfo")
URNIC_REFUSING(rdma_write_cm_event, "urnic's channels carry no events of the program's own")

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
