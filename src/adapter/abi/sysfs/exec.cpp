// The calls that start a program, which may be about to lose the preload.
#include "adapter/abi/sysfs/interpose.hpp"
#include "base/lost_preload.hpp"

extern "C" char** environ;

// NOLINTBEGIN(bugprone-macro-parentheses)
#define URNIC_EXEC(name, parameters, passed, variables)            \
  URNIC_VISIBLE int name parameters {                              \
    URNIC_NEXT(name);                                              \
    urnic::base::warn_of_lost_preload(file, arguments, variables); \
    return next passed;                                            \
  }

// clang-format off
URNIC_EXEC(execv, (const char* file, char* const* arguments), (file, arguments), environ)
URNIC_EXEC(execvp, (const char* file, char* const* arguments), (file, arguments), environ)
URNIC_EXEC(execve, (const char* file, char* const* arguments, char* const* variables), (file, arguments, variables), variables)
URNIC_EXEC(execvpe, (const char* file, char* const* arguments, char* const* variables), (file, arguments, variables), variables)
// clang-format on
// NOLINTEND(bugprone-macro-parentheses)
