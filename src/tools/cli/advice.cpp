#include "tools/cli/advice.hpp"

#include <unistd.h>

#include <filesystem>
#include <system_error>

#include "base/error.hpp"
#include "fabric/fabric.hpp"

namespace urnic::cli {
namespace {

namespace fs = std::filesystem;

std::string fix_for_program(const std::string& program, int error) {
  const bool is_path = program.find('/') != std::string::npos;
  const bool is_here = access(program.c_str(), F_OK) == 0;
  if (error == EACCES) return "name a program, and make it executable with chmod +x";
  if (error != ENOENT) return "`urnic doctor PROGRAM` examines it";
  if (is_path && is_here) return "install the interpreter or the loader that it names";
  if (is_path) return "correct the path, or build the program first";
  if (is_here) return base::format("it is not on PATH, so write ./{}", program);
  return "it is not on PATH, so install it or give its path";
}

}  // namespace

void require_writable(const std::string& path) {
  if (path == "-") return;
  const auto refuse = [&](int error, std::string_view fix) {
    base::refuse(error, "cannot write {}: {}\n  fix: {}", path,
                 std::generic_category().message(error), fix);
  };
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) refuse(EISDIR, "name a file in it");
  if (access(path.c_str(), W_OK) == 0) return;
  if (errno != ENOENT) refuse(errno, "name a file that you may write to");
  if (access(fs::absolute(path).parent_path().c_str(), W_OK) == 0) return;
  refuse(errno, errno == ENOENT ? "create its folder, or name another file"
                                : "name a file in a folder that you may write to");
}

std::string why_not_run(const std::string& program, int error) {
  return base::format("cannot run {}: {}\n  fix: {}", program,
                      std::generic_category().message(error), fix_for_program(program, error));
}

void warn_of_other_releases(const base::Settings& settings) {
  if (settings.quiet || !fabric::Fabric(settings).is_used_by_another_protocol()) return;
  base::warn(
      base::format("programs of another release of urnic are in the fabric '{}', and this run "
                   "cannot reach them\n"
                   "  fix: use one release for all that should meet, or a --fabric for each",
                   settings.fabric));
}

}  // namespace urnic::cli
