// Regions of dma-bufs. urnic maps the buffer, and tells its exporter of each access.
#include <fcntl.h>
#include <linux/dma-buf.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "adapter/abi/verbs/memory.hpp"
#include "adapter/diagnostics/explain/gpu_memory.hpp"

namespace urnic::verbs {
namespace {

// Clients pass a bad descriptor to learn whether GPU memory can be registered, so with a GPU in use
// that must not be the reason for the refusal.
void require_dma_buf(int descriptor) {
  struct statfs system {};
  const bool is_open = fstatfs(descriptor, &system) == 0;
  if (is_open && system.f_type == DMA_BUF_MAGIC) return;
  const std::string advice = explain::advice_on_gpu_memory();
  const int code = is_open ? EINVAL : EBADF;
  base::refuse(advice.empty() ? code : EOPNOTSUPP, "descriptor {} is not a dma-buf{}", descriptor,
               advice);
}

// Its offsets count from the start of the page that holds the region's first byte.
class DmaBuf final : public core::IndirectMemory {
 public:
  DmaBuf(int descriptor, uint64_t first_page, size_t size, bool is_writable)
      : file_(base::checked(fcntl(descriptor, F_DUPFD_CLOEXEC, 0), "duplicate the dma-buf")),
        size_(size),
        start_(base::raw_mmap(nullptr, size, PROT_READ | (is_writable ? PROT_WRITE : 0), MAP_SHARED,
                              descriptor, first_page)) {
    if (start_ != nullptr) return;
    if (errno == EACCES || errno == EPERM)
      base::refuse(EACCES, "the dma-buf is read-only, but write access was asked for");
    base::refuse(EOPNOTSUPP, "the dma-buf's exporter does not let the CPU map it{}",
                 explain::advice_on_gpu_memory());
  }
  ~DmaBuf() override { base::raw_munmap(start_, size_); }

  bool load(uint64_t offset, Bytes into) override {
    return in_sync(DMA_BUF_SYNC_READ, offset, into.size(), [&](const std::byte* place) {
      return core::guarded_copy(into.data(), place, into.size());
    });
  }
  bool store(uint64_t offset, ConstBytes from) override {
    return in_sync(DMA_BUF_SYNC_WRITE, offset, from.size(), [&](std::byte* place) {
      return core::dma::store_in_order(place, from.data(), from.size());
    });
  }
  bool compare_swap(uint64_t offset, uint64_t& seen, uint64_t desired) override {
    return in_sync(DMA_BUF_SYNC_RW, offset, sizeof seen, [&](std::byte* place) {
      return core::guarded_compare_swap(place, &seen, desired);
    });
  }

 private:
  bool sync(uint64_t flags) const {
    dma_buf_sync request{flags};
    while (syscall(SYS_ioctl, file_.get(), DMA_BUF_IOCTL_SYNC, &request) != 0) {
      if (errno != EINTR && errno != EAGAIN) return false;
    }
    return true;
  }

  template <typename Access>
  bool in_sync(uint64_t direction, uint64_t offset, size_t size, Access access) const {
    if (!core::Grant{.length = size_}.covers(offset, size) || !sync(DMA_BUF_SYNC_START | direction))
      return false;
    const bool is_done = access(start_ + offset);
    return sync(DMA_BUF_SYNC_END | direction) && is_done;
  }

  base::Descriptor file_;
  size_t size_;
  std::byte* start_;
};

}  // namespace

ibv_mr* register_dma_buf(const char* function, ibv_pd* handle, uint64_t offset, size_t length,
                         uint64_t iova, int descriptor, int access) {
  return pointer_call(function, [&] {
    Pd& pd = object_of<Pd>(handle);
    pd.context().profile().require(core::Feature::dma_buf);
    require_dma_buf(descriptor);
    const uint64_t lead = offset % base::page_bytes();
    if (iova % base::page_bytes() != lead)
      base::refuse(EINVAL, "the offset and the IOVA must lie at the same place in a page");
    if ((access & IBV_ACCESS_ON_DEMAND) != 0)
      base::refuse(EINVAL, "a dma-buf cannot be registered with IBV_ACCESS_ON_DEMAND");
    const auto size = static_cast<uint64_t>(std::max(lseek(descriptor, 0, SEEK_END), off_t{0}));
    if (length == 0 || !core::Grant{.length = size}.covers(offset, length)) {
      base::refuse(EINVAL, "{} bytes from offset {} are no part of the dma-buf, which has {}",
                   length, offset, size);
    }
    core::Grant grant = grant_for(pd, 0, length, iova, static_cast<unsigned>(access));
    auto memory = std::make_unique<DmaBuf>(descriptor, offset - lead, lead + length,
                                           (access & IBV_ACCESS_LOCAL_WRITE) != 0);
    grant.host = memory->address_at(lead);
    Mr& region = pd.context().create<Mr>(pd, grant, nullptr);
    region.dma_buf = std::move(memory);
    region.abi().addr = pointer_at(offset);
    return &region.abi();
  });
}

}  // namespace urnic::verbs

URNIC_EXPORT ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* pd, uint64_t offset, size_t length, uint64_t iova,
                                       int fd, int access) {
  return urnic::verbs::register_dma_buf(__func__, pd, offset, length, iova, fd, access);
}
