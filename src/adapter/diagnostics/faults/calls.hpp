// Fails the calls that a plan names. The count is the process's, since some calls come before any
// device is open. Needs the adapter's lock.
#pragma once

namespace urnic::faults {

// True until the first call has found that no plan names any.
extern bool calls_may_fail;

// Counts a call, and throws if it is one that must fail. `function` is a string literal.
void fail_call_if_planned(const char* function);

}  // namespace urnic::faults
