// Sends paths under /sys/class/infiniband and /dev/infiniband to the daemon's directory, and leaves
// every other path alone.
//
// This is loaded into every process of a run, so it has no constructors and needs no C++ runtime.
// It includes no libc header that declares these functions, because those rename them by macros.
#include "adapter/abi/sysfs/redirect.hpp"

#include <dlfcn.h>
#include <linux/fcntl.h>
#include <linux/limits.h>

#include <cerrno>
#include <cstdarg>
#include <cstring>

namespace {

bool lies_under(const char* path, const char* folder) {
  const size_t length = std::strlen(folder);
  return std::strncmp(path, folder, length) == 0 && (path[length] == '\0' || path[length] == '/');
}

bool is_ours(const char* path) {
  return path != nullptr &&
         (lies_under(path, "/sys/class/infiniband") || lies_under(path, "/dev/infiniband"));
}

// Out of line, so that other paths do not pay for the buffer on a small stack.
template <typename Call>
[[gnu::noinline]] auto call_redirected(const char* path, Call call) {
  char redirected[PATH_MAX];  // NOLINT(modernize-avoid-c-arrays)
  const size_t length = std::strlen(path);
  const int earlier_errno = errno;
  const bool found = length < sizeof redirected &&
                     urnic_locate_device_files(path, redirected, sizeof redirected - length);
  errno = earlier_errno;
  if (!found) return call(path);
  std::memcpy(redirected + std::strlen(redirected), path, length + 1);
  return call(redirected);
}

template <typename Call>
auto redirect(const char* path, Call call) {
  return is_ours(path) ? call_redirected(path, call) : call(path);
}

template <typename Function>
Function* next_definition(void*& cache, const char* name) {
  void* function = __atomic_load_n(&cache, __ATOMIC_RELAXED);
  if (function == nullptr) {
    function = dlsym(RTLD_NEXT, name);
    __atomic_store_n(&cache, function, __ATOMIC_RELAXED);
  }
  return reinterpret_cast<Function*>(function);
}

bool takes_mode(int flags) { return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE; }

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses, bugprone-reserved-identifier,
// readability-identifier-naming)
#define URNIC_VISIBLE extern "C" __attribute__((visibility("default")))

// In `arguments`, `path` is the redirected one.
#define URNIC_REDIRECT(result, name, parameters, arguments)                      \
  URNIC_VISIBLE result name parameters {                                         \
    static void* cache;                                                          \
    auto* next = next_definition<result parameters>(cache, #name);               \
    return redirect(original, [&](const char* path) { return next arguments; }); \
  }

#define URNIC_REDIRECT_OPEN(name, parameters, arguments)                         \
  URNIC_VISIBLE int name parameters {                                            \
    va_list rest;                                                                \
    va_start(rest, flags);                                                       \
    const unsigned mode = takes_mode(flags) ? va_arg(rest, unsigned) : 0;        \
    va_end(rest);                                                                \
    static void* cache;                                                          \
    auto* next = next_definition<int parameters>(cache, #name);                  \
    return redirect(original, [&](const char* path) { return next arguments; }); \
  }

// The name, and the same with 64 behind it.
#define URNIC_BOTH(define, name, ...) define(name, __VA_ARGS__) define(name##64, __VA_ARGS__)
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
URNIC_POINTER(opendir, (const char* original), (path))
URNIC_BOTH(URNIC_INT, scandir, (const char* original, void* list, void* filter, void* order), (path, list, filter, order))

URNIC_BOTH(URNIC_INT, stat, (const char* original, void* status), (path, status))
URNIC_BOTH(URNIC_INT, lstat, (const char* original, void* status), (path, status))
URNIC_BOTH(URNIC_INT, fstatat, (int at, const char* original, void* status, int flags), (at, path, status, flags))
URNIC_INT(statx, (int at, const char* original, int flags, unsigned mask, void* status), (at, path, flags, mask, status))
URNIC_INT(access, (const char* original, int mode), (path, mode))
URNIC_INT(eaccess, (const char* original, int mode), (path, mode))
URNIC_INT(euidaccess, (const char* original, int mode), (path, mode))
URNIC_INT(faccessat, (int at, const char* original, int mode, int flags), (at, path, mode, flags))
URNIC_SIZE(getxattr, (const char* original, const char* name, void* value, size_t size), (path, name, value, size))
URNIC_SIZE(lgetxattr, (const char* original, const char* name, void* value, size_t size), (path, name, value, size))

URNIC_SIZE(readlink, (const char* original, char* text, size_t size), (path, text, size))
URNIC_POINTER(realpath, (const char* original, char* resolved), (path, resolved))
URNIC_POINTER(__realpath_chk, (const char* original, char* resolved, size_t size), (path, resolved, size))
URNIC_INT(chdir, (const char* original), (path))
// clang-format on

// Programs built for glibc before 2.33, as conda's are, call these instead of stat.
#define URNIC_OLD_STAT(suffix)                                                                   \
  URNIC_VISIBLE int __xstat##suffix(int, const char* path, void* status) {                       \
    return stat(path, status);                                                                   \
  }                                                                                              \
  URNIC_VISIBLE int __lxstat##suffix(int, const char* path, void* status) {                      \
    return lstat(path, status);                                                                  \
  }                                                                                              \
  URNIC_VISIBLE int __fxstatat##suffix(int, int at, const char* path, void* status, int flags) { \
    return fstatat(at, path, status, flags);                                                     \
  }
URNIC_OLD_STAT()
URNIC_OLD_STAT(64)
// NOLINTEND(bugprone-macro-parentheses, bugprone-reserved-identifier,
// readability-identifier-naming)
