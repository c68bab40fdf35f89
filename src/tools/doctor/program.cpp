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

class Image {
 public:
  explicit Image(const std::string& path) {
    const base::Descriptor file(
        base::checked(open(path.c_str(), O_RDONLY | O_CLOEXEC), "read " + path));
    base::checked(fstat(file.get(), &status), "inspect " + path);
    const auto size = static_cast<size_t>(status.st_size);
    void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    if (start != MAP_FAILED) bytes = {static_cast<const char*>(start), size};
  }
  Image(const Image&) = delete;
  ~Image() { munmap(const_cast<char*>(bytes.data()), bytes.size()); }

  bool holds(std::string_view text) const { return bytes.find(text) != std::string_view::npos; }

  // What lies beyond the file reads as zeroes.
  template <typename Value>
  Value at(uint64_t offset) const {
    Value value{};
    if (offset < bytes.size()) bytes.copy(reinterpret_cast<char*>(&value), sizeof value, offset);
    return value;
  }

  // Empty for a static program.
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

std::optional<Verdict> why_not_preloadable(const std::string& path, const Image& image) {
  const auto header = image.at<Elf64_Ehdr>(0);
  const auto own = Image("/proc/self/exe").at<Elf64_Ehdr>(0);
  const auto problem = [&](std::string_view text, const char* fix) {
    return Verdict{Grade::problem, base::format("{} {}", path, text), fix};
  };
  if (!image.bytes.starts_with(ELFMAG))
    return problem("is no program", "name an executable or a script with #!");
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != own.e_machine) {
    return problem("is built for another architecture than urnic", "build both for the same one");
  }
  const std::string loader = image.loader();
  if (loader.empty()) {
    return problem("is linked statically, so nothing can be preloaded",
                   "link it dynamically, with -libverbs");
  }
  if (loader.find("/ld-linux") == std::string::npos) {
    return problem("has the loader " + loader + ", which is not glibc's", "build it against glibc");
  }
  const mode_t mode = image.status.st_mode;
  if (((mode & S_ISUID) != 0 && image.status.st_uid != getuid()) ||
      ((mode & S_ISGID) != 0 && image.status.st_gid != getgid()) ||
      (getuid() != 0 && getxattr(path.c_str(), "security.capability", nullptr, 0) > 0)) {
    return problem("gains privileges, so the loader ignores LD_PRELOAD",
                   "run a copy of it, which has no set-id bit or capability");
  }
  return std::nullopt;
}

// With this variable glibc's loader lists what it would load, and runs none of it.
std::string ask_loader(const std::string& path, Variables variables) {
  variables["LD_TRACE_LOADED_OBJECTS"] = "1";
  return in_a_child([&] {
           for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
           return base::checked(execl(path.c_str(), path.c_str(), nullptr), "run " + path);
         })
      .output;
}

Verdict judge_symbols(const std::string& path, Variables preload) {
  preload["LD_BIND_NOW"] = preload["LD_WARN"] = "1";
  const std::string report = ask_loader(path, preload);
  std::string missing;
  for (const std::string_view line : base::split(report, "\n")) {
    if (line.starts_with("undefined symbol") || line.starts_with("cannot run") ||
        line.find("not found") != std::string_view::npos) {
      missing += base::format("\n{}", line);
    }
  }
  if (missing.empty()) return {Grade::ok, "all its libraries and symbols are there"};
  return {Grade::problem, "the loader cannot find all that it needs:" + missing,
          "install the missing library; an ibv_ or rdma_ symbol needs a newer urnic"};
}

Verdict judge_use_of_verbs(const std::string& path, const Image& image) {
  const std::string libraries = ask_loader(path, {{"LD_PRELOAD", ""}});
  if (image.holds("\0rsocket\0"sv)) {
    return {Grade::note, "it uses rsockets, which urnic lacks",
            "use its option for verbs or plain sockets"};
  }
  if (libraries.find("libibverbs.so") != std::string::npos ||
      libraries.find("librdmacm.so") != std::string::npos) {
    return {Grade::ok, "it links libibverbs or librdmacm"};
  }
  if (image.holds("class/infiniband_verbs") && image.holds("RDMAV_FORK_SAFE")) {
    return {Grade::problem, "it has a copy of libibverbs linked into it",
            "link it with the shared libibverbs"};
  }
  return {
      Grade::note,
      "it links neither libibverbs nor librdmacm, but may load them or start a program that does",
      "run it with --require-traffic to be sure"};
}

}  // namespace

std::vector<Verdict> examine_program(const std::string& name, const Variables& preload) {
  std::vector<Verdict> verdicts;
  std::string wanted = name;
  for (int depth = 0; depth <= max_interpreters; ++depth) {
    const std::optional<std::string> path = find_program(wanted);
    if (!path) break;
    const Image image(*path);
    if (image.bytes.starts_with("#!")) {
      const auto words = base::split(image.bytes.substr(2, image.bytes.find('\n') - 2), " \t");
      if (words.empty()) break;
      wanted = words.front().ends_with("/env") ? words.back() : words.front();
      verdicts.push_back({Grade::ok, base::format("{} is a script for {}", *path, wanted)});
    } else if (const std::optional<Verdict> obstacle = why_not_preloadable(*path, image)) {
      verdicts.push_back(*obstacle);
      return verdicts;
    } else {
      verdicts.push_back({Grade::ok, *path + " can be preloaded"});
      verdicts.push_back(judge_symbols(*path, preload));
      verdicts.push_back(judge_use_of_verbs(*path, image));
      return verdicts;
    }
  }
  verdicts.push_back({Grade::problem, base::format("'{}' is not found, or cannot be run", wanted),
                      "give its path, and make it executable"});
  return verdicts;
}

}  // namespace urnic::doctor
