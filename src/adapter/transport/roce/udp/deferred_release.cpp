#include "adapter/transport/roce/udp/deferred_release.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include "adapter/transport/roce/udp/udp.hpp"

namespace urnic::udp {
namespace {

constexpr size_t wanted_kept_bytes = 2 << 20;
// Each read passes over all that are kept.
constexpr size_t max_kept_batches = 64;

constexpr uint64_t batches_that_make_a_stream = 16;
constexpr unsigned reads_that_end_a_stream = 1024;

}  // namespace

// A small buffer has no room to spare.
DeferredRelease::DeferredRelease(const base::Descriptor& socket)
    : max_kept_bytes_(receive_buffer_bytes(socket) >= 4 * wanted_kept_bytes ? wanted_kept_bytes
                                                                            : 0) {}

void DeferredRelease::follow_stream(const base::Descriptor& socket, std::optional<size_t> bytes) {
  if (peeks_ && bytes) {
    ++kept_batches_;
    kept_bytes_ += *bytes;
    while (kept_bytes_ > max_kept_bytes_ || kept_batches_ > max_kept_batches)
      release_oldest(socket);
  }
  if (bytes < long_batch_bytes) {
    if (++reads_since_long_ == reads_that_end_a_stream) release_all(socket);
    return;
  }
  reads_since_long_ = 0;
  if (++long_batches_ == batches_that_make_a_stream && max_kept_bytes_ != 0) {
    // A sandbox may accept the option and ignore it.
    peeks_ = set_option(socket, SOL_SOCKET, SO_PEEK_OFF, 0) &&
             base::get_option(socket.get(), SOL_SOCKET, SO_PEEK_OFF, -1) == 0;
  }
}

// With MSG_TRUNC the kernel copies nothing, and moves the peek offset back by the whole batch.
void DeferredRelease::release_oldest(const base::Descriptor& socket) {
  const long bytes = syscall(SYS_recvfrom, socket.get(), nullptr, 0, MSG_TRUNC, nullptr, nullptr);
  --kept_batches_;
  kept_bytes_ =
      kept_batches_ == 0 ? 0 : kept_bytes_ - std::min<size_t>(std::max(bytes, 0L), kept_bytes_);
}

void DeferredRelease::release_all(const base::Descriptor& socket) {
  while (kept_batches_ != 0) release_oldest(socket);
  peeks_ = false;
  long_batches_ = 0;
}

}  // namespace urnic::udp
