// Owners of mapped memory: private and zeroed, or shared through a descriptor.
#pragma once

#include <utility>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"

namespace urnic::base {

class Mapping {
 public:
  enum class Access : bool { read, read_write };

  Mapping() = default;
  // Zeroed pages that cost nothing until they are touched.
  explicit Mapping(size_t size);
  // Throws unless the file is sealed. A forked child does not inherit the mapping.
  Mapping(const Descriptor& file, size_t size, Access access, size_t offset = 0);
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Mapping();

  Bytes bytes() const { return bytes_; }
  // Maps more of the same file, which must be that long. The mapping may move.
  bool grow(size_t size);

  // `Layout` must be valid as all zeroes.
  template <typename Layout>
  Layout& as() const {
    return *reinterpret_cast<Layout*>(bytes_.data());
  }

 private:
  Bytes bytes_;
};

// A zeroed memfd that is sealed at its size, and that only this user can open.
Descriptor create_shared_memory(const char* label, size_t size);

// Throws if the file is shorter than `size` or could shrink.
void require_sealed(const Descriptor& file, size_t size);

size_t page_bytes();

// mmap and munmap as raw system calls, which a program's hooks do not see. A failure gives null.
std::byte* raw_mmap(void* place, size_t size, int protection, int flags, int file, uint64_t offset);
void raw_munmap(void* start, size_t size);

}  // namespace urnic::base
