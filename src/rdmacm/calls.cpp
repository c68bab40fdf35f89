#include "rdmacm/calls.hpp"

#include "verbs/call.hpp"

#define URNIC_ENTRY(result, name, parameters, arguments) urnic::rdmacm::name,
const urnic::rdmacm::Calls urnic_rdmacm_calls{URNIC_RDMACM_CALLS(URNIC_ENTRY)
                                                  urnic::verbs::unsupported};
