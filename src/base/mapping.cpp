#include "base/mapping.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/file_limit.hpp"

namespace urnic::base {
namespace {

// A mapping of a file starts at the page that holds its first byte.
size_t lead_of(Bytes bytes) { return address_of(bytes.data()) % page_bytes(); }

std::byte* map(size_t size, int protection, int flags, int file, size_t offset) {
  void* start =
      mmap(nullptr, size, protection, flags | MAP_NORESERVE, file, static_cast<off_t>(offset));
  if (start == MAP_FAILED) throw_errno("map memory");  // NOLINT(performance-no-int-to-ptr)
  return static_cast<std::byte*>(start);
}

}  // namespace

Mapping::Mapping(size_t size)
    : bytes_(map(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), size) {}

void require_sealed(const Descriptor& file, size_t size) {
  struct stat status {};
  checked(fstat(file.get(), &status), "inspect shared memory");
  const int seals = fcntl(file.get(), F_GET_SEALS);
  if (static_cast<size_t>(status.st_size) < size || seals < 0 || (seals & F_SEAL_SHRINK) == 0) {
    refuse(EPROTO, "shared memory is not sealed at {} bytes", size);
  }
}

Mapping::Mapping(const Descriptor& file, size_t size, Access access, size_t offset) {
  require_sealed(file, offset + size);
  const size_t lead = offset % page_bytes();
  std::byte* start = map(lead + size, PROT_READ | (access == Access::read ? 0 : PROT_WRITE),
                         MAP_SHARED, file.get(), offset - lead);
  bytes_ = {start + lead, size};
  madvise(start, lead + size, MADV_DONTFORK);
  // A core dump would fill in every hole.
  madvise(start, lead + size, MADV_DONTDUMP);
}

bool Mapping::grow(size_t size) {
  if (size <= bytes_.size()) return true;
  const size_t lead = lead_of(bytes_);
  void* start = mremap(bytes_.data() - lead, lead + bytes_.size(), lead + size, MREMAP_MAYMOVE);
  if (start == MAP_FAILED) return false;  // NOLINT(performance-no-int-to-ptr)
  bytes_ = {static_cast<std::byte*>(start) + lead, size};
  return true;
}

Mapping::~Mapping() {
  if (!bytes_.empty()) munmap(bytes_.data() - lead_of(bytes_), lead_of(bytes_) + bytes_.size());
}

Descriptor create_shared_memory(const char* label, size_t size) {
  // Past this limit, ftruncate would kill the program with SIGXFSZ.
  if (const uint64_t limit = file_size_limit(); limit < size) {
    refuse(ENOMEM, "{} bytes of shared memory are needed, but `ulimit -f` allows {}", size, limit);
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
