// Where in the program a call came from. Needs the adapter's lock.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace urnic::trace {

// 0 is unknown.
enum class CallSite : uint32_t {};

// Return addresses: enough to get past our own frames in a build that inlines nothing.
using Stack = std::array<uintptr_t, 20>;

// Takes microseconds, and needs no lock.
Stack current_stack();
CallSite site_of(const Stack& stack);
// The two together, but quick if the stack has been seen before.
CallSite current_call_site();

// Up to `most` of the program's frames, innermost first, as describe() words them.
std::vector<std::string> frames_of(CallSite site, size_t most);
// The files of the program and the libraries that those frames are in.
std::vector<std::string> modules_of(CallSite site);

// "FILE:LINE in FUNCTION" where there is debug information, and else "MODULE+OFFSET".
std::string describe(CallSite site);

}  // namespace urnic::trace
