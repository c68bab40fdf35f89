// Where in the program a call came from. Needs the adapter's lock.
#pragma once

#include <cstdint>
#include <string>

namespace urnic::trace {

// 0 is unknown.
enum class CallSite : uint32_t {};

// Walks the stack, which takes microseconds.
CallSite current_call_site();

// "FILE:LINE in FUNCTION" where there is debug information, and else "MODULE+OFFSET".
std::string describe(CallSite site);

}  // namespace urnic::trace
