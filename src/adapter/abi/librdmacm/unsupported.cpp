// The few calls that urnic leaves out.
#include "adapter/abi/rdmacm/calls.hpp"

// They ignore their arguments, so they are defined under other names than the declared ones.
#define URNIC_REFUSING(name, reason)                                                 \
  extern "C" __attribute__((visibility("default"))) long refuse_##name() asm(#name); \
  long refuse_##name() {                                                             \
    urnic_rdmacm_calls.unsupported(#name, reason);                                   \
    return -1;                                                                       \
  }

URNIC_REFUSING(rdma_resolve_addrinfo, "urnic resolves names with rdma_getaddrinfo")
URNIC_REFUSING(rdma_query_addrinfo, "urnic resolves names with rdma_getaddrinfo")
URNIC_REFUSING(rdma_write_cm_event, "urnic's channels carry no events of the program's own")
