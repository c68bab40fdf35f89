#include "cli/environment.hpp"

#include <array>
#include <cstdlib>
#include <filesystem>

#include "base/error.hpp"

namespace urnic::cli {
namespace {

namespace fs = std::filesystem;

// Links to the drop-in libraries, under names that no other library has.
constexpr std::array<std::string_view, 4> libraries{"liburnic-verbs.so", "liburnic-verbs-alias.so",
                                                    "liburnic-rdmacm.so", "liburnic-sysfs.so"};

std::string current(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// An `urnic run` inside another adds nothing twice.
void append(std::string& list, std::string_view item) {
  if (list.find(item) != std::string::npos) return;
  if (!list.empty()) list += ':';
  list += item;
}

void add_libraries(Variables& variables) {
  const std::string folder = fs::path(own_program()).parent_path().parent_path() / "lib/urnic";
  if (folder.find_first_of(":;$") != std::string::npos) {
    base::refuse(EINVAL, "the loader cannot use {}, whose path has one of ':;$'; move urnic",
                 folder);
  }
  // LD_PRELOAD is split at spaces, but the search path is not.
  const bool by_search = folder.find(' ') != std::string::npos;
  if (by_search) append(variables["LD_LIBRARY_PATH"] = current("LD_LIBRARY_PATH"), folder);

  std::string& preload = variables["LD_PRELOAD"] = current("LD_PRELOAD");
  for (const std::string_view library : libraries) {
    const fs::path path = fs::path(folder) / library;
    if (!fs::exists(path)) base::refuse(ENOENT, "{} is missing", path.native());
    append(preload, by_search ? library : path.native());
  }
}

}  // namespace

std::string own_program() { return fs::read_symlink("/proc/self/exe"); }

Variables preload_variables() {
  Variables variables;
  add_libraries(variables);
  // GCC's AddressSanitizer otherwise refuses to start behind any preloaded library.
  append(variables["ASAN_OPTIONS"] = current("ASAN_OPTIONS"), "verify_asan_link_order=0");
  // Open MPI uses UCX only for adapters that it knows, and Debian's turns UCX and libfabric off.
  for (const auto& [name, value] : Variables{{"OMPI_MCA_pml_ucx_devices", "any"},
                                             {"OMPI_MCA_pml", "^monitoring"},
                                             {"OMPI_MCA_mtl", "^psm,psm2"}}) {
    if (std::getenv(name.c_str()) == nullptr) variables[name] = value;
  }
  return variables;
}

}  // namespace urnic::cli
