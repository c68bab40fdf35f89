// librdmacm.so.1: each function forwards to the main library, which has all the state.
#include "adapter/abi/rdmacm/calls.hpp"

// NOLINTBEGIN(bugprone-macro-parentheses, readability-inconsistent-declaration-parameter-name)
#define URNIC_FORWARD(result, name, parameters, arguments)                          \
  extern "C" __attribute__((visibility("default"))) result rdma_##name parameters { \
    return urnic_rdmacm_calls.name arguments;                                       \
  }
URNIC_RDMACM_CALLS(URNIC_FORWARD)
// NOLINTEND(bugprone-macro-parentheses, readability-inconsistent-declaration-parameter-name)
