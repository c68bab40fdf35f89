// What rdma-core's vendor libraries bind when they load. perftest, UCX and libfabric link those
// libraries, which then find no device of theirs, so only the registration is ever called.
//
// These names carry no version, because the private one changes from release to release.
#include <cerrno>

#define URNIC_ALIAS(name, target) \
  extern "C" __attribute__((visibility("default"), alias(#target))) long name() noexcept;

// Hidden, but not static: Clang would mangle their names, which the aliases then miss.
extern "C" {
long refuse_command() noexcept { return errno = EOPNOTSUPP; }
long give_nothing() noexcept {
  errno = EOPNOTSUPP;
  return 0;
}
long do_nothing() noexcept { return 0; }

__attribute__((visibility("default"))) bool verbs_allow_disassociate_destroy = false;
}

#define URNIC_COMMAND(name) URNIC_ALIAS(name, refuse_command)
#define URNIC_NOTHING(name) URNIC_ALIAS(name, give_nothing)
#define URNIC_IGNORED(name) URNIC_ALIAS(name, do_nothing)

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
#include "adapter/abi/verbs/provider_names.inc"
#include "verbs/provider_releases.inc"
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
