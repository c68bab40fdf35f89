#include "base/mapping.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.hpp"

namespace urnic::base {
namespace {

Bytes map(size_t size, int protection, int flags, int file) {
  void* start = mmap(nullptr, size, protection, flags | MAP_NORESERVE, file, 0);
  if (start == MAP_FAILED) throw_errno("map memory");  // NOLINT(performance-no-int-to-ptr)
  return {static_cast<std::byte*>(start), size};
}

}  // namespace

Mapping::Mapping(size_t size)
    : bytes_(map(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1)) {}

Mapping::Mapping(const Descriptor& file, size_t size, Access access) {
  struct stat status {};
  checked(fstat(file.get(), &status), "inspect shared memory");
  const int seals = fcntl(file.get(), F_GET_SEALS);
  if (static_cast<size_t>(status.st_size) < size || seals < 0 || (seals & F_SEAL_SHRINK) == 0) {
    refuse(EPROTO, "shared memory is not sealed at {} bytes", size);
  }
  bytes_ = map(size, PROT_READ | (access == Access::read ? 0 : PROT_WRITE), MAP_SHARED, file.get());
  madvise(bytes_.data(), size, MADV_DONTFORK);
  // A core dump would fill in every hole.
  madvise(bytes_.data(), size, MADV_DONTDUMP);
}

Mapping::~Mapping() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

Descriptor create_shared_memory(const char* label, size_t size) {
  // Past this limit, ftruncate would kill the program with SIGXFSZ.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < size) {
    refuse(ENOMEM, "{} bytes of shared memory are needed, but `ulimit -f` allows {}", size,
           limit.rlim_cur);
  }
  Descriptor file(
      checked(memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING), "create shared memory"));
  checked(fchmod(file.get(), S_IRUSR | S_IWUSR), "protect shared memory");
  checked(ftruncate(file.get(), static_cast<off_t>(size)), "size shared memory");
  checked(fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW), "seal shared memory");
  return file;
}

size_t page_bytes() { return static_cast<size_t>(getpagesize()); }

std::byte* raw_mmap(void* place, size_t size, int protection, int flags, int file,
                    uint64_t offset) {
  const long start = syscall(SYS_mmap, place, size, long{protection}, long{flags | MAP_NORESERVE},
                             long{file}, offset);
  return start == -1 ? nullptr : pointer_at(static_cast<uint64_t>(start));
}

void raw_munmap(void* start, size_t size) { syscall(SYS_munmap, start, size); }

}  // namespace urnic::base
