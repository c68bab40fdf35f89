// Keeps the latest batches of a stream in their socket after they have been read, by peeking.
//
// The kernel gives a sender on this machine the pages that were freed last, and writes to them.
// While the reader's core still has those in its cache, that takes the sender twice as long. Two
// mebibytes later they have left that cache.
#pragma once

#include <optional>

#include "base/descriptor.hpp"

namespace urnic::udp {

class DeferredRelease {
 public:
  DeferredRelease() = default;
  explicit DeferredRelease(const base::Descriptor& socket);

  bool peeks() const { return peeks_; }
  // Follows each read of the socket, with the bytes that it found.
  void after_read(const base::Descriptor& socket, std::optional<size_t> bytes) {
    if (long_batches_ != 0 || bytes >= long_batch_bytes) follow_stream(socket, bytes);
  }
  // Until then the socket stays readable.
  void release_all(const base::Descriptor& socket);

 private:
  static constexpr size_t long_batch_bytes = 32 * 1024;

  void follow_stream(const base::Descriptor& socket, std::optional<size_t> bytes);
  void release_oldest(const base::Descriptor& socket);

  size_t max_kept_bytes_ = 0;
  uint64_t long_batches_ = 0;  // Of the stream.
  unsigned reads_since_long_ = 0;
  bool peeks_ = false;
  size_t kept_batches_ = 0;
  size_t kept_bytes_ = 0;
};

}  // namespace urnic::udp
