// What urnic does not do. A program would not load without these names, and each gives its reason.
// They ignore their arguments, so this file does not see the real declarations.
#include <cstddef>

namespace urnic::verbs {
int unsupported(const char* function, const char* reason) noexcept;
}

#define URNIC_REFUSING(type, name, reason, result)                              \
  extern "C" __attribute__((visibility("default"))) type name() {               \
    [[maybe_unused]] const int code = urnic::verbs::unsupported(#name, reason); \
    return result;                                                              \
  }
#define URNIC_GIVES_ERRNO(name, reason) URNIC_REFUSING(int, name, reason, code)
#define URNIC_GIVES_MINUS_ONE(name, reason) URNIC_REFUSING(int, name, reason, -1)
#define URNIC_GIVES_NULL(name, reason) URNIC_REFUSING(void*, name, reason, nullptr)

namespace {

constexpr const char* no_pcie = "a DMA handle holds hints for PCIe, which urnic is not on";
constexpr const char* no_dma_buffers = "only a kernel driver can make a dma-buf";
constexpr const char* no_counters = "urnic has no completion counters";

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
URNIC_GIVES_NULL(ibv_alloc_dmah, no_pcie)
URNIC_GIVES_ERRNO(ibv_dealloc_dmah, no_pcie)
URNIC_GIVES_MINUS_ONE(ibv_dm_export_dmabuf_fd, no_dma_buffers)
URNIC_GIVES_MINUS_ONE(ibv_export_buf_dmabuf_fd, no_dma_buffers)

URNIC_GIVES_ERRNO(_ibv_query_comp_cntr_caps, no_counters)
URNIC_GIVES_NULL(ibv_create_comp_cntr, no_counters)
URNIC_GIVES_ERRNO(ibv_destroy_comp_cntr, no_counters)
URNIC_GIVES_ERRNO(ibv_set_comp_cntr, no_counters)
URNIC_GIVES_ERRNO(ibv_set_err_comp_cntr, no_counters)
URNIC_GIVES_ERRNO(ibv_inc_comp_cntr, no_counters)
URNIC_GIVES_ERRNO(ibv_inc_err_comp_cntr, no_counters)
URNIC_GIVES_ERRNO(ibv_read_comp_cntr, no_counters)
URNIC_GIVES_ERRNO(ibv_read_err_comp_cntr, no_counters)
URNIC_GIVES_ERRNO(ibv_qp_attach_comp_cntr, no_counters)

URNIC_GIVES_ERRNO(ibv_resolve_eth_l2_from_gid,
                  "the kernel's IP stack chooses MAC addresses for urnic")
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
