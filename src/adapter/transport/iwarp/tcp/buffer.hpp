// A socket's send or receive buffer. It borrows memory only while it holds bytes, so an idle
// connection has none, and busy ones reuse the same memory, which is in the cache.
#pragma once

#include <array>
#include <memory>
#include <utility>

#include "base/bytes.hpp"

namespace urnic::tcp {

// This holds sixteen FPDUs for each system call. Fewer make a bulk stream slower.
inline constexpr size_t buffer_bytes = 520 * 1024;

class Buffer {
 public:
  using Memory = std::array<std::byte, buffer_bytes>;
  using Spare = std::unique_ptr<Memory>;

  explicit Buffer(Spare& spare) : spare_(&spare) {}

  void use(Spare& spare) { spare_ = &spare; }

  size_t size() const { return end_ - begin_; }
  Bytes held() const { return memory_ ? Bytes(*memory_).subspan(begin_, size()) : Bytes(); }

  Bytes room() {
    if (!memory_) memory_ = *spare_ ? std::move(*spare_) : std::make_unique_for_overwrite<Memory>();
    return Bytes(*memory_).subspan(end_);
  }
  void add(size_t bytes) {
    assert(memory_ && bytes <= buffer_bytes - end_);
    end_ += bytes;
  }
  void drop(size_t bytes) {
    assert(bytes <= size());
    begin_ += bytes;
  }

  // Moves what is held to the front.
  void compact() {
    std::memmove(memory_->data(), held().data(), size());
    end_ -= std::exchange(begin_, 0);
  }
  // Forgets what is held, and gives the memory back.
  void clear() {
    begin_ = end_ = 0;
    if (memory_) *spare_ = std::move(memory_);
  }

 private:
  Spare* spare_;
  std::unique_ptr<Memory> memory_;
  size_t begin_ = 0;
  size_t end_ = 0;
};

}  // namespace urnic::tcp
