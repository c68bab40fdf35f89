#include "tools/cli/environment.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>

#include "adapter/core/profile.hpp"
#include "base/error.hpp"
#include "base/parse.hpp"

namespace urnic::cli {
namespace {

namespace fs = std::filesystem;

// Links to the drop-in libraries, under names that no other library has.
constexpr std::string_view heap_library = "liburnic-heap.so";
constexpr std::array<std::string_view, 6> libraries{
    "liburnic-verbs.so",        "liburnic-verbs-alias.so", "liburnic-rdmacm.so",
    "liburnic-rdmacm-alias.so", "liburnic-sysfs.so",       heap_library};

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

// Another urnic's libraries, left by an outer run or by `urnic env`, would take precedence.
std::string preload_without_urnic() {
  const std::string all = current("LD_PRELOAD");
  std::string kept;
  for (const std::string_view item : base::split(all, ": ")) {
    if (std::ranges::count(libraries, fs::path(item).filename().native()) != 0) continue;
    kept.append(kept.empty() ? "" : ":").append(item);
  }
  return kept;
}

// Puts `folder` first, so that its libraries take precedence over another urnic's.
std::string search_path_from(const std::string& folder) {
  const std::string earlier = current("LD_LIBRARY_PATH");
  if (earlier.empty() || earlier == folder) return folder;
  return earlier.starts_with(folder + ':') ? earlier : folder + ':' + earlier;
}

void add_libraries(Variables& variables) {
  const std::string folder = private_folder();
  if (folder.find_first_of(":;$") != std::string::npos) {
    base::refuse(EINVAL, "the loader cannot use {}, whose path has one of ':;$'; move urnic",
                 folder);
  }
  // LD_PRELOAD is split at spaces, but the search path is not.
  const bool by_search = folder.find(' ') != std::string::npos;
  if (by_search) variables["LD_LIBRARY_PATH"] = search_path_from(folder);

  std::string& preload = variables["LD_PRELOAD"] = preload_without_urnic();
  const bool watches_heap =
      core::Profile(base::Settings::from_environment()).checks(core::Check::stale_memory);
  for (const std::string_view library : libraries) {
    if (library == heap_library && !watches_heap) continue;
    const fs::path path = fs::path(folder) / library;
    if (!fs::exists(path)) {
      base::refuse(
          ENOENT,
          "{} is missing\n  fix: move bin/ and lib/ together; to have urnic elsewhere, link to it",
          path.native());
    }
    append(preload, by_search ? library : path.native());
  }
}

}  // namespace

void export_all(const Variables& variables) {
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
}

std::string own_program() {
  std::error_code error;
  std::string path = fs::read_symlink("/proc/self/exe", error);
  if (error) base::refuse(error.value(), "cannot read /proc/self/exe\n  fix: mount /proc");
  return path;
}

std::string private_folder() {
  return fs::path(own_program()).parent_path().parent_path() / "lib/urnic";
}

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
