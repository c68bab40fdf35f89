// rsockets is rdma-core's own code, from the librdmacm that is installed. That library is loaded
// beside ours and bound to itself, and its calls on the kernel's device come to ucma.cpp.
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <mutex>

#include "adapter/abi/rdmacm/calls.hpp"
#include "adapter/abi/rdmacm/ucma.hpp"
#include "adapter/abi/verbs/call.hpp"

namespace urnic::rdmacm {
namespace {

std::atomic<void*> installed_library = nullptr;

int open_or_emulate(const char* path, int flags, mode_t mode) {
  return std::string_view(path) == "/dev/infiniband/rdma_cm" ? ucma::open_device()
                                                             : open(path, flags, mode);
}

ssize_t write_or_emulate(int descriptor, const void* bytes, size_t size) {
  return ucma::is_device(descriptor) ? ucma::write_command(descriptor, bytes, size)
                                     : write(descriptor, bytes, size);
}

int close_or_emulate(int descriptor) {
  return ucma::is_device(descriptor) ? ucma::close_device(descriptor) : close(descriptor);
}

int fstat_or_emulate(int descriptor, struct stat* status) {
  const int result = fstat(descriptor, status);
  if (result == 0 && ucma::is_device(descriptor)) status->st_mode = S_IFCHR;
  return result;
}

// What fstat was before glibc 2.33.
int fxstat_or_emulate(int /*version*/, int descriptor, struct stat* status) {
  return fstat_or_emulate(descriptor, status);
}

// Without netlink, librdmacm takes the device's usual name and accepts any device number.
void* no_netlink() { return nullptr; }

void* replacement_for(std::string_view name) {
  if (name == "open" || name == "open64") return reinterpret_cast<void*>(open_or_emulate);
  if (name == "fstat" || name == "fstat64") return reinterpret_cast<void*>(fstat_or_emulate);
  if (name == "__fxstat" || name == "__fxstat64") return reinterpret_cast<void*>(fxstat_or_emulate);
  if (name == "write") return reinterpret_cast<void*>(write_or_emulate);
  if (name == "close") return reinterpret_cast<void*>(close_or_emulate);
  return name == "nl_socket_alloc" ? reinterpret_cast<void*>(no_netlink) : nullptr;
}

void overwrite_pointer(uint64_t place, void* value) {
  const uint64_t page = place - place % base::page_bytes();
  const auto areas = base::areas_in({page, page + 1});
  if (!areas || areas->empty()) base::refuse(ENOENT, "rsockets needs /proc");
  base::checked(mprotect(pointer_at(page), base::page_bytes(), PROT_READ | PROT_WRITE),
                "bind the installed librdmacm");
  std::memcpy(pointer_at(place), &value, sizeof value);
  mprotect(pointer_at(page), base::page_bytes(), areas->front().protection);
}

// The loader has bound the library's calls of its own functions to ours, which came first.
void rebind(void* library) {
  link_map* object = nullptr;
  dlinfo(library, RTLD_DI_LINKMAP, &object);
  std::map<ElfW(Sxword), uint64_t> dynamic;
  for (const ElfW(Dyn)* entry = object->l_ld; entry->d_tag != DT_NULL; ++entry)
    dynamic[entry->d_tag] = entry->d_un.d_val;
  const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(pointer_at(dynamic[DT_SYMTAB]));
  const auto* names = reinterpret_cast<const char*>(pointer_at(dynamic[DT_STRTAB]));
  for (const auto& [table, size] : {std::pair(DT_JMPREL, DT_PLTRELSZ), {DT_RELA, DT_RELASZ}}) {
    for (const ElfW(Rela) & relocation :
         std::span(reinterpret_cast<const ElfW(Rela)*>(pointer_at(dynamic[table])),
                   dynamic[size] / sizeof(ElfW(Rela)))) {
      const ElfW(Sym)& symbol = symbols[ELF64_R_SYM(relocation.r_info)];
      const bool is_own = symbol.st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol.st_info) == STT_FUNC;
      void* function = is_own ? pointer_at(object->l_addr + symbol.st_value)
                              : replacement_for(names + symbol.st_name);
      if (function != nullptr) overwrite_pointer(object->l_addr + relocation.r_offset, function);
    }
  }
}

// The folders in which the loader would look for the program's libraries.
std::vector<std::string> library_search_path() {
  void* program = dlopen(nullptr, RTLD_LAZY);
  Dl_serinfo sizes{};
  dlinfo(program, RTLD_DI_SERINFOSIZE, &sizes);
  std::vector<Dl_serinfo> storage(sizes.dls_size / sizeof sizes + 1, sizes);
  dlinfo(program, RTLD_DI_SERINFO, storage.data());
  const Dl_serpath* first = storage.front().dls_serpath;
  std::vector<std::string> folders;
  for (const Dl_serpath& each : std::span(first, sizes.dls_cnt))
    folders.emplace_back(each.dls_name);
  return folders;
}

void* load_installed_library() {
  core::Profile(base::Settings::from_environment()).require(core::Feature::rsockets);
  for (const std::string& folder : library_search_path()) {
    const std::string path = folder + "/librdmacm.so.1";
    const bool is_urnics = access((folder + "/liburnic-rdmacm.so").c_str(), F_OK) == 0;
    if (is_urnics || access(path.c_str(), R_OK) != 0) continue;
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) base::refuse(EOPNOTSUPP, "rsockets cannot be loaded: {}", dlerror());
    rebind(library);
    return library;
  }
  base::refuse(EOPNOTSUPP,
               "rsockets comes from rdma-core's librdmacm.so.1, which is not installed\n"
               "  fix: install librdmacm, or add its folder to LD_LIBRARY_PATH");
}

}  // namespace

bool has_loaded_rsockets() { return installed_library != nullptr; }

void* find_rsocket_function(const char* name) {
  try {
    static std::mutex loading;
    const std::lock_guard lock(loading);
    if (!has_loaded_rsockets()) installed_library = load_installed_library();
    void* function = dlsym(installed_library, name);
    if (function == nullptr) base::refuse(EOPNOTSUPP, "the installed librdmacm is too old for it");
    return function;
  } catch (...) {
    const runtime::AdapterGuard guard;
    verbs::record_refusal(name);
    return nullptr;
  }
}

}  // namespace urnic::rdmacm
