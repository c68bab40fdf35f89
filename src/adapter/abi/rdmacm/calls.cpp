#include "adapter/abi/rdmacm/calls.hpp"

#include "adapter/abi/verbs/call.hpp"

#define URNIC_ENTRY(result, name, parameters, arguments) urnic::rdmacm::name,
const urnic::rdmacm::Calls urnic_rdmacm_calls{
    URNIC_RDMACM_CALLS(URNIC_ENTRY) urnic::verbs::unsupported, urnic::rdmacm::find_rsocket_function,
    urnic::rdmacm::has_loaded_rsockets};
