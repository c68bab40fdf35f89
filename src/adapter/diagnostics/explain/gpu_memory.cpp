#include "adapter/diagnostics/explain/gpu_memory.hpp"

#include <link.h>

#include "base/text.hpp"

namespace urnic::explain {
namespace {

int find_gpu_runtime(dl_phdr_info* object, size_t /*size*/, void* found) {
  const std::string_view path = object->dlpi_name;
  for (const char* runtime : {"libcuda.so", "libhsa-runtime64.so", "libze_loader.so"}) {
    if (!path.substr(path.rfind('/') + 1).starts_with(runtime)) continue;
    *static_cast<const char**>(found) = runtime;
    return 1;
  }
  return 0;
}

}  // namespace

std::string advice_on_gpu_memory() {
  const char* runtime = nullptr;
  if (dl_iterate_phdr(find_gpu_runtime, &runtime) == 0) return {};
  return base::format(
      "\n  the program has loaded {}; if this is GPU memory, urnic cannot reach it\n"
      "  fix: stage through host memory: NCCL_NET_GDR_LEVEL=LOC for NCCL, "
      "UCX_IB_GPU_DIRECT_RDMA=no for UCX, FI_HMEM_DISABLE_P2P=1 for libfabric",
      runtime);
}

}  // namespace urnic::explain
