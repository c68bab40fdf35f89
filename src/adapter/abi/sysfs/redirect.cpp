// libc's calls that take one path. Those of the devices go to the daemon's directory.
#include <linux/fcntl.h>
#include <sys/syscall.h>

#include <cstdarg>

#include "adapter/abi/sysfs/interpose.hpp"
#include "adapter/abi/sysfs/paths.hpp"

extern "C" long syscall(long number, ...) noexcept;

using namespace urnic::sysfs;

namespace {

// The folder of a call that has no parameter of this name.
constexpr int at = working_directory;

bool takes_mode(int flags) { return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE; }

// On x86-64 and arm64, libc's struct stat is the kernel's.
int status_of(int folder, const char* original, void* status, int flags) {
  return redirect(folder, original, [&](const char* path) {
    return static_cast<int>(syscall(SYS_newfstatat, folder, path, status, flags));
  });
}

template <typename Next>
[[gnu::noinline]] char* resolve(const char* path, char* resolved, Next next) {
  const Redirection redirection(at, path);
  if (!redirection) return next();
  PathBuffer result;
  if (!redirection.resolve(result)) return nullptr;
  if (resolved == nullptr) return strdup(result.data());
  return static_cast<char*>(std::memcpy(resolved, result.data(), std::strlen(result.data()) + 1));
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses, bugprone-reserved-identifier,
// readability-identifier-naming)

// In `arguments`, `path` is the redirected one.
#define URNIC_REDIRECT(result, name, parameters, arguments)                          \
  URNIC_VISIBLE result name parameters {                                             \
    URNIC_NEXT(name);                                                                \
    return redirect(at, original, [&](const char* path) { return next arguments; }); \
  }

#define URNIC_REDIRECT_OPEN(name, parameters, arguments)                             \
  URNIC_VISIBLE int name parameters {                                                \
    va_list rest;                                                                    \
    va_start(rest, flags);                                                           \
    const unsigned mode = takes_mode(flags) ? va_arg(rest, unsigned) : 0;            \
    va_end(rest);                                                                    \
    URNIC_NEXT(name);                                                                \
    return redirect(at, original, [&](const char* path) { return next arguments; }); \
  }

#define URNIC_RESOLVE(name, parameters, arguments, resolved)                     \
  URNIC_VISIBLE char* name parameters {                                          \
    URNIC_NEXT(name);                                                            \
    const auto call_next = [&] { return next arguments; };                       \
    return may_be_ours(path) ? resolve(path, resolved, call_next) : call_next(); \
  }

#define URNIC_INT(name, parameters, arguments) URNIC_REDIRECT(int, name, parameters, arguments)
#define URNIC_POINTER(name, parameters, arguments) \
  URNIC_REDIRECT(void*, name, parameters, arguments)
#define URNIC_SIZE(name, parameters, arguments) URNIC_REDIRECT(long, name, parameters, arguments)

// clang-format off
URNIC_BOTH(URNIC_REDIRECT_OPEN, open, (const char* original, int flags, ...), (path, flags, mode))
URNIC_BOTH(URNIC_REDIRECT_OPEN, openat, (int at, const char* original, int flags, ...), (at, path, flags, mode))
URNIC_INT(__open_2, (const char* original, int flags), (path, flags))
URNIC_INT(__open64_2, (const char* original, int flags), (path, flags))
URNIC_INT(__openat_2, (int at, const char* original, int flags), (at, path, flags))
URNIC_INT(__openat64_2, (int at, const char* original, int flags), (at, path, flags))
URNIC_BOTH(URNIC_POINTER, fopen, (const char* original, const char* mode), (path, mode))
URNIC_BOTH(URNIC_POINTER, freopen, (const char* original, const char* mode, void* stream), (path, mode, stream))
URNIC_BOTH(URNIC_INT, scandir, (const char* original, void* list, void* filter, void* order), (path, list, filter, order))
URNIC_BOTH(URNIC_INT, scandirat, (int at, const char* original, void* list, void* filter, void* order), (at, path, list, filter, order))

URNIC_BOTH(URNIC_INT, statfs, (const char* original, void* status), (path, status))
URNIC_BOTH(URNIC_INT, statvfs, (const char* original, void* status), (path, status))
URNIC_INT(statx, (int at, const char* original, int flags, unsigned mask, void* status), (at, path, flags, mask, status))
URNIC_INT(access, (const char* original, int mode), (path, mode))
URNIC_INT(eaccess, (const char* original, int mode), (path, mode))
URNIC_INT(euidaccess, (const char* original, int mode), (path, mode))
URNIC_INT(faccessat, (int at, const char* original, int mode, int flags), (at, path, mode, flags))
URNIC_SIZE(getxattr, (const char* original, const char* name, void* value, size_t size), (path, name, value, size))
URNIC_SIZE(lgetxattr, (const char* original, const char* name, void* value, size_t size), (path, name, value, size))
URNIC_SIZE(listxattr, (const char* original, char* names, size_t size), (path, names, size))
URNIC_SIZE(llistxattr, (const char* original, char* names, size_t size), (path, names, size))

URNIC_SIZE(readlink, (const char* original, char* text, size_t size), (path, text, size))
URNIC_SIZE(readlinkat, (int at, const char* original, char* text, size_t size), (at, path, text, size))
URNIC_SIZE(__readlink_chk, (const char* original, char* text, size_t size, size_t room), (path, text, size, room))
URNIC_SIZE(__readlinkat_chk, (int at, const char* original, char* text, size_t size, size_t room), (at, path, text, size, room))
URNIC_RESOLVE(realpath, (const char* path, char* resolved), (path, resolved), resolved)
URNIC_RESOLVE(__realpath_chk, (const char* path, char* resolved, size_t room), (path, resolved, room), resolved)
URNIC_RESOLVE(canonicalize_file_name, (const char* path), (path), nullptr)
URNIC_INT(chdir, (const char* original), (path))
// clang-format on

// glibc before 2.33 has only the names with an x, and later ones have those only for old programs.
#define URNIC_STAT(suffix)                                                                       \
  URNIC_VISIBLE int fstatat##suffix(int at, const char* path, void* status, int flags) {         \
    return status_of(at, path, status, flags);                                                   \
  }                                                                                              \
  URNIC_VISIBLE int stat##suffix(const char* path, void* status) {                               \
    return status_of(at, path, status, 0);                                                       \
  }                                                                                              \
  URNIC_VISIBLE int lstat##suffix(const char* path, void* status) {                              \
    return status_of(at, path, status, AT_SYMLINK_NOFOLLOW);                                     \
  }                                                                                              \
  URNIC_VISIBLE int __fxstatat##suffix(int, int at, const char* path, void* status, int flags) { \
    return status_of(at, path, status, flags);                                                   \
  }                                                                                              \
  URNIC_VISIBLE int __xstat##suffix(int, const char* path, void* status) {                       \
    return status_of(at, path, status, 0);                                                       \
  }                                                                                              \
  URNIC_VISIBLE int __lxstat##suffix(int, const char* path, void* status) {                      \
    return status_of(at, path, status, AT_SYMLINK_NOFOLLOW);                                     \
  }
URNIC_STAT()
URNIC_STAT(64)
// NOLINTEND(bugprone-macro-parentheses, bugprone-reserved-identifier,
// readability-identifier-naming)
