// Tells the user when a verbs program is about to start without urnic's libraries. It would only
// say that it finds no device.
#pragma once

namespace urnic::base {

// Call it before an exec of `file`, which is looked for on the PATH if it has no slash. It uses
// neither the heap nor the C++ runtime, so a forked child and a preloaded library may call it.
void warn_of_lost_preload(const char* file, char* const* arguments,
                          char* const* variables) noexcept;

}  // namespace urnic::base
