#include "tools/doctor/program.hpp"

#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <optional>

#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/parse.hpp"
#include "tools/doctor/child.hpp"

namespace urnic::doctor {
namespace {

using namespace std::string_view_literals;
using Variables = std::map<std::string, std::string>;

constexpr int max_interpreters = 4;

class ExecutableFile {
 public:
  explicit ExecutableFile(const std::string& path) {
    const base::Descriptor file(
        base::checked(open(path.c_str(), O_RDONLY | O_CLOEXEC), "read " + path));
    base::checked(fstat(file.get(), &status), "inspect " + path);
    const auto size = static_cast<size_t>(status.st_size);
    void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    if (start != MAP_FAILED) bytes = {static_cast<const char*>(start), size};
  }
  ExecutableFile(const ExecutableFile&) = delete;
  ~ExecutableFile() { munmap(const_cast<char*>(bytes.data()), bytes.size()); }

  bool holds(std::string_view text) const { return bytes.find(text) != std::string_view::npos; }

  // Bytes beyond the end of the file read as zero.
  template <typename Value>
  Value at(uint64_t offset) const {
    Value value{};
    if (offset < bytes.size()) bytes.copy(reinterpret_cast<char*>(&value), sizeof value, offset);
    return value;
  }

  // Returns the dynamic loader's path, or an empty string for a static program.
  std::string loader() const {
    const auto header = at<Elf64_Ehdr>(0);
    for (uint64_t index = 0; index < header.e_phnum; ++index) {
      const auto segment = at<Elf64_Phdr>(header.e_phoff + index * sizeof(Elf64_Phdr));
      if (segment.p_type != PT_INTERP || segment.p_offset >= bytes.size()) continue;
      const std::string_view text = bytes.substr(segment.p_offset, segment.p_filesz);
      return std::string(text.substr(0, text.find('\0')));
    }
    return "";
  }

  struct stat status {};
  std::string_view bytes;
};

bool is_runnable(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
         access(path.c_str(), X_OK) == 0;
}

std::optional<std::string> find_program(const std::string& name) {
  if (name.find('/') != std::string::npos)
    return is_runnable(name) ? std::optional(name) : std::nullopt;
  const char* folders = std::getenv("PATH");
  for (const std::string_view folder :
       base::split(folders != nullptr ? folders : "/usr/bin:/bin", ":")) {
    if (std::string path = base::format("{}/{}", folder, name); is_runnable(path)) return path;
  }
  return std::nullopt;
}

std::optional<CheckResult> why_not_preloadable(const std::string& path,
                                               const ExecutableFile& executable) {
  const auto header = executable.at<Elf64_Ehdr>(0);
  const auto own = ExecutableFile("/proc/self/exe").at<Elf64_Ehdr>(0);
  const auto problem = [&](std::string_view text, const char* fix) {
    return CheckResult{Severity::problem, base::format("{} {}", path, text), fix};
  };
  if (!executable.bytes.starts_with(ELFMAG))
    return problem("is no program", "name an executable or a script with #!");
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != own.e_machine) {
    return problem("is built for another architecture than urnic", "build both for the same one");
  }
  const std::string loader = executable.loader();
  if (loader.empty()) {
    return problem("is linked statically, so nothing can be preloaded",
                   "link it dynamically, with -libverbs");
  }
  if (loader.find("/ld-linux") == std::string::npos) {
    return problem("has the loader " + loader + ", which is not glibc's", "build it against glibc");
  }
  const mode_t mode = executable.status.st_mode;
  if (((mode & S_ISUID) != 0 && executable.status.st_uid != getuid()) ||
      ((mode & S_ISGID) != 0 && executable.status.st_gid != getgid()) ||
      (getuid() != 0 && getxattr(path.c_str(), "security.capability", nullptr, 0) > 0)) {
    return problem("gains privileges, so the loader ignores LD_PRELOAD",
                   "run a copy of it, which has no set-id bit or capability");
  }
  return std::nullopt;
}

// With this variable glibc's loader lists what it would load, and runs none of it.
std::string list_loaded_objects(const std::string& path, Variables variables) {
  variables["LD_TRACE_LOADED_OBJECTS"] = "1";
  return run_in_child([&] {
           for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
           return base::checked(execl(path.c_str(), path.c_str(), nullptr), "run " + path);
         })
      .output;
}

CheckResult check_symbols(const std::string& path, Variables preload) {
  preload["LD_BIND_NOW"] = preload["LD_WARN"] = "1";
  const std::string report = list_loaded_objects(path, preload);
  std::string missing;
  for (const std::string_view line : base::split(report, "\n")) {
    if (line.starts_with("undefined symbol") || line.starts_with("cannot run") ||
        line.find("not found") != std::string_view::npos) {
      missing += base::format("\n{}", line);
    }
  }
  if (missing.empty()) return {Severity::ok, "all its libraries and symbols are there"};
  return {Severity::problem, "the loader cannot find all that it needs:" + missing,
          "install the missing library; an ibv_ or rdma_ symbol needs a newer urnic"};
}

CheckResult check_use_of_verbs(const std::string& path, const ExecutableFile& executable) {
  const std::string libraries = list_loaded_objects(path, {{"LD_PRELOAD", ""}});
  if (libraries.find("libibverbs.so") != std::string::npos ||
      libraries.find("librdmacm.so") != std::string::npos) {
    return {Severity::ok, "it links libibverbs or librdmacm"};
  }
  if (executable.holds("class/infiniband_verbs") && executable.holds("RDMAV_FORK_SAFE")) {
    return {Severity::problem, "it has a copy of libibverbs linked into it",
            "link it with the shared libibverbs"};
  }
  return {
      Severity::note,
      "it links neither libibverbs nor librdmacm, but may load them or start a program that does",
      "run it with --require-traffic to be sure"};
}

}  // namespace

std::vector<CheckResult> examine_program(const std::string& name, const Variables& preload) {
  std::vector<CheckResult> results;
  std::string wanted = name;
  for (int depth = 0; depth <= max_interpreters; ++depth) {
    const std::optional<std::string> path = find_program(wanted);
    if (!path) break;
    const ExecutableFile executable(*path);
    if (executable.bytes.starts_with("#!")) {
      const auto words =
          base::split(executable.bytes.substr(2, executable.bytes.find('\n') - 2), " \t");
      if (words.empty()) break;
      wanted = words.front().ends_with("/env") ? words.back() : words.front();
      results.push_back({Severity::ok, base::format("{} is a script for {}", *path, wanted)});
    } else if (const std::optional<CheckResult> obstacle = why_not_preloadable(*path, executable)) {
      results.push_back(*obstacle);
      return results;
    } else {
      results.push_back({Severity::ok, *path + " can be preloaded"});
      results.push_back(check_symbols(*path, preload));
      results.push_back(check_use_of_verbs(*path, executable));
      return results;
    }
  }
  results.push_back({Severity::problem, base::format("'{}' is not found, or cannot be run", wanted),
                     "give its path, and make it executable"});
  return results;
}

}  // namespace urnic::doctor
