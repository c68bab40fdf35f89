// glob and nftw, whose own calls into libc cannot be redirected.
#include <dirent.h>
#include <sys/stat.h>

#include "adapter/abi/sysfs/interpose.hpp"
#include "adapter/abi/sysfs/paths.hpp"

using namespace urnic::sysfs;

namespace {

// glob_t and GLOB_ALTDIRFUNC.
struct Matches {
  size_t count;
  char** paths;
  size_t reserved;
  int flags;
  int (*close_folder)(DIR*);
  dirent* (*read_folder)(DIR*);
  DIR* (*open_folder)(const char*);
  int (*link_status)(const char*, struct stat*);
  int (*status)(const char*, struct stat*);
};
constexpr int uses_given_functions = 1 << 9;

template <typename Glob>
int glob_through_us(Glob* next, const char* pattern, int flags, void* on_error, void* result) {
  constexpr const char* classes = "/sys/class/";
  const bool may_match =
      may_be_ours(pattern) ||
      (pattern != nullptr && std::strncmp(pattern, classes, std::strlen(classes)) == 0);
  if (!may_match || result == nullptr || (flags & uses_given_functions) != 0)
    return next(pattern, flags, on_error, result);
  Matches& matches = *static_cast<Matches*>(result);
  matches.close_folder = closedir;
  matches.read_folder = readdir;
  matches.open_folder = opendir;
  matches.link_status = lstat;
  matches.status = stat;
  const int status = next(pattern, flags | uses_given_functions, on_error, result);
  matches.flags &= ~uses_given_functions;
  return status;
}

// struct FTW.
struct Place {
  int name_offset;
  int level;
};

// ftw's visitor is nftw's without the last parameter.
using Visitor = int (*)(const char* path, const void* status, int kind, Place* place);

struct Walk {
  Visitor visit;
  size_t prefix_bytes;
  bool has_place;
};

[[gnu::tls_model("initial-exec")]] thread_local const Walk* current_walk;

int visit_without_prefix(const char* path, const void* status, int kind, Place* place) {
  const Walk& walk = *current_walk;
  Place seen = walk.has_place ? *place : Place{};
  seen.name_offset -= static_cast<int>(walk.prefix_bytes);
  return walk.visit(path + walk.prefix_bytes, status, kind, &seen);
}

template <typename Next>
[[gnu::noinline]] int walk_redirected(const char* path, Visitor visit, bool has_place, Next next) {
  const Redirection redirection(working_directory, path);
  if (!redirection) return next(path, visit);
  const Walk walk{visit, redirection.prefix_bytes(), has_place};
  const Walk* outer = current_walk;
  current_walk = &walk;
  const int status = next(redirection.path(), visit_without_prefix);
  current_walk = outer;
  return status;
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define URNIC_GLOB(name, unused)                                                         \
  URNIC_VISIBLE int name(const char* pattern, int flags, void* on_error, void* result) { \
    URNIC_NEXT(name);                                                                    \
    return glob_through_us(next, pattern, flags, on_error, result);                      \
  }

#define URNIC_WALK(name, has_place, parameters, arguments)                                  \
  URNIC_VISIBLE int name parameters {                                                       \
    URNIC_NEXT(name);                                                                       \
    const auto call_next = [&](const char* path, Visitor visit) { return next arguments; }; \
    return may_be_ours(root) ? walk_redirected(root, visitor, has_place, call_next)         \
                             : call_next(root, visitor);                                    \
  }

// clang-format off
URNIC_BOTH(URNIC_GLOB, glob, )
URNIC_BOTH(URNIC_WALK, ftw, false, (const char* root, Visitor visitor, int descriptors), (path, visit, descriptors))
URNIC_BOTH(URNIC_WALK, nftw, true, (const char* root, Visitor visitor, int descriptors, int flags), (path, visit, descriptors, flags))
// clang-format on
// NOLINTEND(bugprone-macro-parentheses)
