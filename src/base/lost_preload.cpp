#include "base/lost_preload.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

namespace urnic::base {
namespace {

// They start their command with another environment.
constexpr std::array<std::string_view, 5> launchers{"sudo", "doas", "su", "runuser", "ssh"};

template <typename Test>
const char* find_among(char* const* list, Test test) {
  for (; list != nullptr && *list != nullptr; ++list)
    if (test(std::string_view(*list))) return *list;
  return nullptr;
}

std::string_view last_step(std::string_view path) {
  path.remove_prefix(path.rfind('/') + 1);
  return path;
}

int open_in(std::string_view folder, std::string_view file) {
  std::array<char, 512> path;
  std::snprintf(path.data(), path.size(), "%.*s%s%.*s", static_cast<int>(folder.size()),
                folder.data(), folder.empty() ? "" : "/", static_cast<int>(file.size()),
                file.data());
  if (syscall(SYS_faccessat, AT_FDCWD, path.data(), X_OK) != 0) return -1;
  return static_cast<int>(
      syscall(SYS_openat, AT_FDCWD, path.data(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

int open_program(std::string_view file) {
  if (file.find('/') != std::string_view::npos) return open_in("", file);
  const char* variable = std::getenv("PATH");
  for (std::string_view path = variable != nullptr ? variable : "/bin:/usr/bin"; !path.empty();) {
    const std::string_view folder(path.data(), std::min(path.find(':'), path.size()));
    path.remove_prefix(std::min(folder.size() + 1, path.size()));
    if (const int program = open_in(folder, file); program >= 0) return program;
  }
  return -1;
}

// The names of a program's libraries are near its start.
bool links_verbs(std::string_view file) {
  constexpr off_t searched_bytes = 1 << 20;
  const int program = open_program(file);
  if (program < 0) return false;
  const auto size =
      static_cast<size_t>(std::clamp<off_t>(lseek(program, 0, SEEK_END), 0, searched_bytes));
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, program, 0);
  syscall(SYS_close, program);
  if (start == MAP_FAILED) return false;  // NOLINT(performance-no-int-to-ptr)
  const auto holds = [&](const auto& name) {
    return memmem(start, size, &name, sizeof name) != nullptr;
  };
  // NOLINTBEGIN(bugprone-string-literal-with-embedded-nul): `holds` takes the whole array.
  const bool links = std::string_view(static_cast<char*>(start), size).starts_with("\177ELF") &&
                     (holds("\0libibverbs.so.1") || holds("\0librdmacm.so.1"));
  // NOLINTEND(bugprone-string-literal-with-embedded-nul)
  munmap(start, size);
  return links;
}

void warn_about(std::string_view program, std::string_view cause) {
  std::array<char, 640> text;
  const int name_bytes = static_cast<int>(std::min<size_t>(program.size(), 128));
  const int size = std::snprintf(
      text.data(), text.size(),
      "urnic: %.*s will not find the adapter: %.*s removes LD_PRELOAD from its environment\n"
      "urnic:   fix: put `urnic run --` directly before %.*s\n",
      name_bytes, program.data(), static_cast<int>(cause.size()), cause.data(), name_bytes,
      program.data());
  syscall(SYS_write, STDERR_FILENO, text.data(), size);
}

}  // namespace

void warn_of_lost_preload(const char* file, char* const* arguments,
                          char* const* variables) noexcept {
  const auto is_quiet = [](std::string_view variable) { return variable == "URNIC_QUIET=1"; };
  if (file == nullptr || find_among(environ, is_quiet) != nullptr ||
      find_among(variables, is_quiet) != nullptr)
    return;
  const int earlier_errno = errno;
  const auto preloads = [](std::string_view variable) {
    return variable.starts_with("LD_PRELOAD=") &&
           variable.find("liburnic-verbs") != std::string_view::npos;
  };
  const auto first_word = [](std::string_view text) {
    return std::string_view(text.data(), std::min(text.find(' '), text.size()));
  };
  if (std::ranges::count(launchers, last_step(file)) != 0) {
    const char* command = find_among(arguments, [&](std::string_view argument) {
      return last_step(first_word(argument)) == "urnic" || links_verbs(first_word(argument));
    });
    if (command != nullptr && last_step(first_word(command)) != "urnic")
      warn_about(first_word(command), last_step(file));
  } else if (find_among(variables, preloads) == nullptr && links_verbs(file)) {
    warn_about(file, "the program that starts it");
  }
  errno = earlier_errno;
}

}  // namespace urnic::base
