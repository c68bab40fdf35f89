// Importing the objects that other processes have in a shared context.
#include "adapter/abi/verbs/memory.hpp"

namespace urnic::verbs {
namespace {

// As in Linux, whatever has been made from the object goes on working, and so does the object if it
// is this process's own. Either then lasts until the device is closed.
template <typename Imported>
void unimport(const char* function, const void* handle) {
  status_call(function, [&] {
    Imported& object = object_of<Imported>(handle);
    if (object.is_imported && object.users == 0) return object.context().destroy(object);
    if (strict::Auditor* auditor = object.adapter().auditor())
      auditor->resources().forget(static_cast<Object*>(&object));
  });
}

template <typename Imported, typename... Args>
auto* import_as(Context& context, Args&... arguments) {
  context.profile().require(core::Feature::sharing);
  return &context.create<Imported>(arguments...).abi();
}

}  // namespace
}  // namespace urnic::verbs

using namespace urnic::verbs;

URNIC_EXPORT ibv_pd* ibv_import_pd(ibv_context* context, uint32_t handle) {
  return pointer_call(__func__, [&] { return import_as<Pd>(Context::of(context), handle); });
}

URNIC_EXPORT ibv_mr* ibv_import_mr(ibv_pd* pd, uint32_t handle) {
  return pointer_call(__func__, [&] {
    Pd& domain = object_of<Pd>(pd);
    return import_as<Mr>(domain.context(), domain, handle);
  });
}

URNIC_EXPORT ibv_dm* ibv_import_dm(ibv_context* context, uint32_t handle) {
  const Dm::Imported imported{handle};
  return pointer_call(__func__, [&] { return import_as<Dm>(Context::of(context), imported); });
}

URNIC_EXPORT void ibv_unimport_pd(ibv_pd* pd) { unimport<Pd>(__func__, pd); }
URNIC_EXPORT void ibv_unimport_mr(ibv_mr* mr) { unimport<Mr>(__func__, mr); }
URNIC_EXPORT void ibv_unimport_dm(ibv_dm* dm) { unimport<Dm>(__func__, dm); }
