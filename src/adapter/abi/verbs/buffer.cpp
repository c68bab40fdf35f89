// Memory that the adapter allocates for a program. Any memory suits urnic, so it is plain pages.
#include "adapter/abi/verbs/domains.hpp"

// Newer than Debian 12's header.
struct ibv_buf;

namespace urnic::verbs {
namespace {

struct Buffer final : Object, Handle<Buffer, std::byte> {
  static constexpr std::string_view noun = "buffer";

  Buffer(Context& context, size_t size) : Object(context), memory(size) {}

  base::Mapping memory;
};

}  // namespace
}  // namespace urnic::verbs

using namespace urnic;
using namespace urnic::verbs;

URNIC_EXPORT void* ibv_alloc_buf(ibv_pd* pd, size_t size, ibv_buf** handle) {
  return pointer_call(__func__, [&] {
    ibv_buf*& result = required(handle, "buf");
    const Buffer& buffer = object_of<Pd>(pd).context().create<Buffer>(size);
    result = reinterpret_cast<ibv_buf*>(&buffer.abi());
    return buffer.memory.bytes().data();
  });
}

URNIC_EXPORT void ibv_free_buf(ibv_buf* handle) { destroy_call<Buffer>(__func__, handle); }

URNIC_EXPORT ibv_mr* ibv_reg_buf_mr(ibv_pd* pd, ibv_buf* handle, void* address, size_t length,
                                    int access) {
  const int status = status_call(__func__, [&] {
    const Bytes bytes = object_of<Buffer>(handle).memory.bytes();
    if (!core::Grant{.start = address_of(bytes.data()), .length = bytes.size()}.covers(
            address_of(address), length)) {
      base::refuse(EINVAL, "the range reaches outside the buffer");
    }
  });
  return status == 0 ? ibv_reg_mr_iova2(pd, address, length, address_of(address),
                                        static_cast<unsigned>(access))
                     : nullptr;
}
