#include "fabric/context_file.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.hpp"

namespace urnic::fabric {
namespace {

constexpr uint64_t context_signature = uint64_t{0x75726e6963} << 24 | protocol_version;

uint64_t digest_of(const Fabric& fabric) {
  return digest(std::as_bytes(std::span<const char>(fabric.directory_name())));
}

}  // namespace

ContextFile::Lock::Lock(const ContextFile& file) : mutex_(file.layout().mutex) {
  if (pthread_mutex_lock(&mutex_) == EOWNERDEAD) pthread_mutex_consistent(&mutex_);
}

ContextFile::ContextFile(const Fabric& fabric, uint8_t device)
    : file_(base::create_shared_memory("urnic-context", sizeof(Layout))),
      mapping_(file_, sizeof(Layout), base::Mapping::Access::read_write) {
  layout().signature = context_signature;
  layout().fabric = digest_of(fabric);
  layout().device = device;
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE);
  pthread_mutex_init(&layout().mutex, &attributes);
}

ContextFile::ContextFile(int descriptor) {
  uint64_t signature = 0;
  if (syscall(SYS_pread64, descriptor, &signature, sizeof signature, 0) != sizeof signature ||
      signature != context_signature) {
    base::refuse(EINVAL, "descriptor {} is not the cmd_fd of a device of this urnic", descriptor);
  }
  const base::Descriptor copy(
      base::checked(fcntl(descriptor, F_DUPFD_CLOEXEC, 0), "duplicate the cmd_fd"));
  mapping_ = base::Mapping(copy, sizeof(Layout), base::Mapping::Access::read_write);
  const Lock lock(*this);
  opening_ = ++layout().openings;
}

bool ContextFile::belongs_to(const Fabric& fabric) const {
  return layout().fabric == digest_of(fabric);
}

uint32_t ContextFile::add(const Row& row) {
  const Lock lock(*this);
  Layout& file = layout();
  uint32_t place = file.first_vacant;
  while (place < file.rows.size() && file.rows[place].kind != Row::Kind::vacant) ++place;
  if (place >= file.rows.size()) {
    base::refuse(ENOMEM, "the context has {} protection domains and pieces of device memory",
                 file.rows.size());
  }
  file.rows[place] = row;
  file.first_vacant = place + 1;
  file.rows_used = std::max(file.rows_used, place + 1);
  return place;
}

void ContextFile::remove(uint32_t place) {
  const Lock lock(*this);
  layout().rows[place].kind = Row::Kind::vacant;
  layout().first_vacant = std::min(layout().first_vacant, place);
}

std::span<const ContextFile::Row> ContextFile::rows() const {
  return std::span(layout().rows).first(std::min<size_t>(layout().rows_used, layout().rows.size()));
}

}  // namespace urnic::fabric
