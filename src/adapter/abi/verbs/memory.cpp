#include "adapter/abi/verbs/memory.hpp"

#include "adapter/diagnostics/explain/gpu_memory.hpp"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

namespace urnic::verbs {
namespace {

constexpr uint32_t remote_changes = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
constexpr uint32_t known_access = IBV_ACCESS_LOCAL_WRITE | remote_changes | IBV_ACCESS_REMOTE_READ |
                                  IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED |
                                  IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB |
                                  core::access_flush_global | core::access_flush_persistent;
constexpr uint32_t optional_access = 0x3ff00000;

// The argument of ibv_reg_mr_ex, which is newer than our header.
struct RegionRequest {
  static constexpr uint32_t has_iova = 1;
  static constexpr uint32_t has_address = 2;
  static constexpr uint32_t has_descriptor = 4;
  static constexpr uint32_t has_offset = 8;

  size_t length;
  int access;
  uint64_t comp_mask;
  uint64_t iova;
  void* address;
  int descriptor;
  uint64_t offset;
};

core::Grant grant_of_mapped(const Pd& pd, uint64_t address, uint64_t length, uint64_t iova,
                            uint32_t access) {
  const core::Grant grant = grant_for(pd, address, length, iova, access);
  if (!grant.is_plain()) base::refuse(EFAULT, "{:#x} is no address of a program", address);
  if ((access & IBV_ACCESS_ON_DEMAND) != 0) return grant;
  const bool writable = (access & IBV_ACCESS_LOCAL_WRITE) != 0;
  const std::string fault = core::dma::find_fault(address, length, writable);
  if (!fault.empty()) {
    base::refuse(EFAULT, "cannot register {} bytes at {:#x}: {}{}", length, address, fault,
                 explain::advice_on_gpu_memory());
  }
  if (writable) core::dma::mark_defined(address, length);
  return grant;
}

// A swap of pages waits under the lock for the peers' copies on them. Waiting without the lock
// first keeps a peer that has been stopped from holding up other threads.
template <typename Owner, typename RangeOf>
void await_copies_before_swap(const void* handle, RangeOf range_of) noexcept {
  CopiesInProgress copies;
  {
    const runtime::AdapterGuard guard;
    const Owner* owner = guard ? Owner::find(handle) : nullptr;
    if (owner == nullptr || owner->adapter().is_abandoned() ||
        !owner->adapter().settings().map_memory || range_of(*owner).size() < base::page_bytes()) {
      return;
    }
    const direct::ChannelSet::DeferredWaits deferred(owner->adapter().channels(), &copies);
    owner->adapter().channels().wait_for_copies({}, range_of(*owner));
  }
  await_copies(copies);
}

ibv_mr* register_region(const char* function, ibv_pd* handle, void* address, size_t length,
                        uint64_t iova, unsigned access) {
  await_copies_before_swap<Pd>(handle, [&](const Pd&) {
    return base::Range{address_of(address), address_of(address) + length};
  });
  return pointer_call(function, [&] {
    Pd& pd = object_of<Pd>(handle);
    const core::Grant grant = grant_of_mapped(pd, address_of(address), length, iova, access);
    ibv_mr& region = pd.context().create<Mr>(pd, grant, nullptr).abi();
    region.addr = address;
    return &region;
  });
}

// The checks that libibverbs makes before it asks the driver.
void check_reregistration(const Mr& region, int flags, const void* address, size_t length,
                          int access) {
  require_known_bits("flags", static_cast<unsigned>(flags), IBV_REREG_MR_FLAGS_SUPPORTED);
  if (region.is_imported || region.device_memory || !region.entry().grant.is_plain())
    base::refuse(EINVAL, "the region must be of this process's own host memory");
  if ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0 && (address == nullptr || length == 0))
    base::refuse(EINVAL, "the new range is empty");
  if ((flags & IBV_REREG_MR_CHANGE_ACCESS) == 0 && access != 0)
    base::refuse(EINVAL, "access needs IBV_REREG_MR_CHANGE_ACCESS");
}

void reregister(Mr& region, int flags, ibv_pd* new_pd, void* address, size_t length, int access) {
  region.context().profile().require(core::Feature::rereg);
  if (flags == 0) base::refuse(EINVAL, "flags must name a change");
  const core::Grant old = region.entry().grant;
  const bool moves = (flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0;
  Pd& pd =
      (flags & IBV_REREG_MR_CHANGE_PD) != 0 ? part<Pd>(region.context(), new_pd) : *region.pd.get();
  const uint32_t rights =
      (flags & IBV_REREG_MR_CHANGE_ACCESS) != 0 ? static_cast<uint32_t>(access) : old.access;
  const core::Grant grant =
      moves ? grant_of_mapped(pd, address_of(address), length, address_of(address), rights)
            : grant_of_mapped(pd, old.host, old.length, old.start, rights);

  core::require_no_windows(region.entry());
  region.pin.move_to(grant);
  region.adapter().shared_regions().remove(region.key);
  strict::Auditor* auditor = region.adapter().auditor();
  if (auditor != nullptr) auditor->on_region_end(region.entry());
  region.adapter().nic().keys.change_region(region.key, grant);
  region.adapter().shared_domains().await_accesses(old.domain);
  if (auditor != nullptr) auditor->on_registration(region.entry());
  region.adapter().shared_regions().add(region.key);
  region.pd = Use(&pd);
  region.abi().pd = &pd.abi();
  region.abi().addr = pointer_at(grant.host);
  region.abi().length = grant.length;
}

ibv_mr* alloc_null_mr(ibv_pd* handle) {
  return pointer_call("ibv_alloc_null_mr", [&] {
    Pd& pd = object_of<Pd>(handle);
    pd.context().profile().require(core::Feature::null_region);
    const core::Grant grant{pd.domain, IBV_ACCESS_LOCAL_WRITE, 0, SIZE_MAX,
                            core::Segments::null_address};
    return &pd.context().create<Mr>(pd, grant, nullptr).abi();
  });
}

void prefetch(const Pd& pd, ibv_advise_mr_advice advice, const ibv_sge& sge) {
  const core::KeyTable& keys = pd.adapter().nic().keys;
  const bool writable = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
  core::Segments range;
  const core::Failure failure = keys.translate_local(
      pd.domain, writable ? IBV_ACCESS_LOCAL_WRITE : 0, {&sge, 1}, 0, sge.length, range);
  if (core::failed(failure)) {
    const bool is_denied =
        failure == core::Failure::lkey_wrong_domain || failure == core::Failure::lkey_lacks_right;
    const int code = failure == core::Failure::lkey_unknown ? ENOENT : EFAULT;
    base::refuse(is_denied ? EPERM : code, "{}", row_of(failure).cause);
  }
  const core::KeyEntry* own = keys.find_local(Key{sge.lkey});
  if (sge.length != 0 && (own == nullptr || (own->grant.access & IBV_ACCESS_ON_DEMAND) == 0)) {
    base::refuse(EINVAL, "lkey {:#x} was not registered with IBV_ACCESS_ON_DEMAND", sge.lkey);
  }
  if (advice != IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT && !core::dma::prefetch(range, writable)) {
    base::refuse(EFAULT, "the {} bytes at {:#x} are not all mapped", sge.length, sge.addr);
  }
}

int advise_mr(ibv_pd* handle, ibv_advise_mr_advice advice, uint32_t flags, ibv_sge* sges,
              uint32_t count) {
  return status_call("ibv_advise_mr", [&] {
    const Pd& pd = object_of<Pd>(handle);
    pd.context().profile().require(core::Feature::odp);
    if (advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT) base::refuse(EOPNOTSUPP, "unknown advice");
    require_known_bits("flags", flags, IBV_ADVISE_MR_FLAG_FLUSH);
    for (const ibv_sge& sge : std::span(&required(sges, "sg_list"), count)) {
      prefetch(pd, advice, sge);
    }
  });
}

ibv_mw* alloc_mw(ibv_pd* handle, ibv_mw_type type) {
  return pointer_call("ibv_alloc_mw", [&] {
    Pd& pd = object_of<Pd>(handle);
    pd.context().profile().require(core::Feature::windows);
    if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2) base::refuse(EINVAL, "type must be 1 or 2");
    return &pd.context().create<Mw>(pd, type).abi();
  });
}

void copy_for_program(const core::Segments& from, const core::Segments& to) {
  if (core::dma::copy(from, to)) return;
  base::refuse(EFAULT, "host_addr is not accessible, or the memory's owner has freed it");
}

ibv_dm* alloc_dm(ibv_context* context, ibv_alloc_dm_attr* attributes) {
  return pointer_call("ibv_alloc_dm", [&]() -> ibv_dm* {
    const ibv_alloc_dm_attr& wanted = required(attributes, "attr");
    require_known_bits("comp_mask", wanted.comp_mask, 0);
    const core::Profile& profile = Context::require(context).profile();
    profile.require(core::Feature::device_memory);
    if (wanted.length == 0) base::refuse(EINVAL, "length is 0");
    base::require_at_most("length", wanted.length, profile.max_dm_size);
    base::require_at_most("log_align_req", wanted.log_align_req, 12);
    return &Context::require(context).create<Dm>(wanted.length).abi();
  });
}

ibv_mr* reg_dm_mr(ibv_pd* pd_handle, ibv_dm* dm_handle, uint64_t offset, size_t length,
                  unsigned access) {
  return pointer_call("ibv_reg_dm_mr", [&] {
    Pd& pd = object_of<Pd>(pd_handle);
    Dm& dm = part<Dm>(pd.context(), dm_handle);
    if ((access & IBV_ACCESS_ZERO_BASED) == 0) {
      base::refuse(EINVAL, "a region of device memory needs IBV_ACCESS_ZERO_BASED");
    }
    const core::Grant grant = grant_for(pd, dm.locate(offset, length), length, 0, access);
    return &pd.context().create<Mr>(pd, grant, &dm).abi();
  });
}

}  // namespace

core::Grant grant_for(const Pd& pd, uint64_t address, uint64_t length, uint64_t iova,
                      uint32_t access) {
  access &= ~optional_access;
  require_known_bits("access", access, known_access);
  if ((access & remote_changes) != 0 && (access & IBV_ACCESS_LOCAL_WRITE) == 0) {
    base::refuse(EINVAL, "remote write or atomic access also needs IBV_ACCESS_LOCAL_WRITE");
  }
  const bool on_demand = (access & IBV_ACCESS_ON_DEMAND) != 0;
  if (on_demand) pd.context().profile().require(core::Feature::odp);
  const bool is_whole_address_space = on_demand && address == 0 && length == SIZE_MAX;
  if (!is_whole_address_space)
    base::require_at_most("length", length, pd.context().profile().max_mr_size);
  if ((access & IBV_ACCESS_ZERO_BASED) != 0) iova = 0;
  if (address + length < address || iova + length < iova) {
    base::refuse(EINVAL, "{} bytes from {:#x} wrap around", length, std::max(address, iova));
  }
  return {pd.domain, access, iova, length, address};
}

Dm::Dm(Context& context, size_t length)
    : Object(context),
      quota(context, Quota::Of::device_memory, length),
      memory(length),
      addresses{address_of(memory.bytes().data()), address_of(memory.bytes().data()) + length} {
  static uint32_t made = 0;
  publish_handle(context.file()->handle_for(++made));
  // A forked child may allocate some too, but it does not have the file.
  if (adapter().is_abandoned()) return;
  listing.emplace(adapter().shared_domains(), context.file(),
                  fabric::ContextFile::Row{.kind = fabric::ContextFile::Row::Kind::device_memory,
                                           .handle = abi().handle,
                                           .memory = addresses});
}

Dm::Dm(Context& context, Imported imported)
    : Object(context),
      quota(context, Quota::Of::device_memory, 0),
      addresses(adapter().shared_domains().import_device_memory(context.file(), imported.handle)),
      is_imported(true) {
  publish_handle(imported.handle);
}

void Dm::publish_handle(uint32_t handle) const {
  abi().context = context().handle();
  abi().comp_mask = IBV_DM_MASK_HANDLE;
  abi().handle = handle;
  abi().memcpy_to_dm = [](ibv_dm* dm, uint64_t offset, const void* from, size_t size) {
    return status_call("ibv_memcpy_to_dm", [&] {
      copy_for_program(core::Segments({const_cast<void*>(from), size}),
                       Dm::require(dm).words(offset, size));
    });
  };
  abi().memcpy_from_dm = [](void* to, ibv_dm* dm, uint64_t offset, size_t size) {
    return status_call("ibv_memcpy_from_dm", [&] {
      copy_for_program(Dm::require(dm).words(offset, size), core::Segments({to, size}));
    });
  };
}

uint64_t Dm::locate(uint64_t offset, size_t length) const {
  if (is_imported) adapter().enter();
  if (!core::Grant{.length = addresses.size()}.covers(offset, length)) {
    base::refuse(EFAULT, "{} bytes from offset {} lie outside {} bytes of device memory", length,
                 offset, addresses.size());
  }
  return addresses.begin + offset;
}

core::Segments Dm::words(uint64_t offset, size_t length) const {
  if ((offset | length) % 4 != 0) {
    base::refuse(EINVAL, "the offset, {}, and the length, {}, must be multiples of 4", offset,
                 length);
  }
  return core::Segments({pointer_at(locate(offset, length)), length});
}

Mr::Mr(Context& context, Pd& pd, const core::Grant& grant, Dm* device_memory)
    : Object(context),
      quota(context, Quota::Of::regions),
      pd(&pd),
      device_memory(device_memory),
      pin(device_memory == nullptr ? adapter().auditor() : nullptr, grant),
      key(adapter().nic().keys.add_region(grant, context.profile().checks(core::Check::keys))) {
  abi() = {context.handle(),
           &pd.abi(),
           nullptr,
           grant.length,
           adapter().shared_domains().handle_of_region(key),
           raw(entry().lkey()),
           raw(key)};
  adapter().shared_regions().add(key);
  if (strict::Auditor* auditor = adapter().auditor()) auditor->on_registration(entry());
}

Mr::Mr(Context& context, Pd& pd, uint32_t handle)
    : Object(context),
      quota(context, Quota::Of::regions, 0),
      pd(&pd),
      pin(nullptr, {}),
      is_imported(true) {
  const auto [lkey, rkey, length] = adapter().shared_domains().import_region(pd.domain, handle);
  abi() = {context.handle(), &pd.abi(), nullptr, length, handle, raw(lkey), raw(rkey)};
}

Mr::~Mr() {
  if (is_imported) return;
  if (strict::Auditor* auditor = adapter().auditor()) auditor->on_region_end(entry());
  adapter().shared_regions().remove(key);
  adapter().nic().keys.remove(key);
  adapter().shared_domains().await_accesses(pd->domain);
}

void Mr::prepare_to_destroy() const {
  if (is_imported) return;
  core::require_no_windows(entry());
  if (strict::Auditor* auditor = adapter().auditor()) auditor->on_deregistration(entry());
}

Mw::Mw(Context& context, Pd& pd, ibv_mw_type type)
    : Object(context),
      quota(context, Quota::Of::windows),
      pd(&pd),
      key(adapter().nic().keys.add_window(pd.domain, type == IBV_MW_TYPE_1
                                                         ? core::KeyEntry::Kind::window_type_1
                                                         : core::KeyEntry::Kind::window_type_2)) {
  abi() = {context.handle(), &pd.abi(), raw(key), core::row_index(key), type};
}

Mw::~Mw() { adapter().nic().keys.remove(key); }

void add_memory_operations(verbs_context& operations) {
  operations.alloc_null_mr = alloc_null_mr;
  operations.advise_mr = advise_mr;
  operations.alloc_dm = alloc_dm;
  operations.free_dm = [](ibv_dm* dm) { return destroy_call<Dm>("ibv_free_dm", dm); };
  operations.reg_dm_mr = reg_dm_mr;
  operations.context.ops.alloc_mw = alloc_mw;
  operations.context.ops.dealloc_mw = [](ibv_mw* mw) {
    return destroy_call<Mw>("ibv_dealloc_mw", mw);
  };
}

}  // namespace urnic::verbs

using namespace urnic;
using namespace urnic::verbs;

URNIC_EXPORT ibv_mr* ibv_reg_mr(ibv_pd* pd, void* address, size_t length, int access) {
  return register_region(__func__, pd, address, length, address_of(address),
                         static_cast<unsigned>(access));
}

URNIC_EXPORT ibv_mr* ibv_reg_mr_iova(ibv_pd* pd, void* address, size_t length, uint64_t iova,
                                     int access) {
  return register_region(__func__, pd, address, length, iova, static_cast<unsigned>(access));
}

// verbs.h turns most calls of ibv_reg_mr into this.
URNIC_EXPORT ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* address, size_t length, uint64_t iova,
                                      unsigned access) {
  return register_region("ibv_reg_mr", pd, address, length, iova, access);
}

// Declared under its own name, because newer headers declare it with their own structure.
URNIC_EXPORT ibv_mr* register_extended(ibv_pd* pd,
                                       const RegionRequest* wanted) asm("ibv_reg_mr_ex");
ibv_mr* register_extended(ibv_pd* pd, const RegionRequest* wanted) {
  constexpr const char* function = "ibv_reg_mr_ex";
  const uint64_t given = wanted != nullptr ? wanted->comp_mask : 0;
  const bool has_iova = (given & RegionRequest::has_iova) != 0;
  const uint64_t source = given & ~uint64_t{RegionRequest::has_iova};
  if (source == RegionRequest::has_address) {
    return register_region(function, pd, wanted->address, wanted->length,
                           has_iova ? wanted->iova : address_of(wanted->address),
                           static_cast<unsigned>(wanted->access));
  }
  if (source == (RegionRequest::has_descriptor | RegionRequest::has_offset) && has_iova) {
    return register_dma_buf(function, pd, wanted->offset, wanted->length, wanted->iova,
                            wanted->descriptor, wanted->access);
  }
  unsupported(function, "urnic needs an address, or a dma-buf's descriptor, offset and IOVA");
  return nullptr;
}

// A refused change leaves the region as it was.
URNIC_EXPORT int ibv_rereg_mr(ibv_mr* mr, int flags, ibv_pd* pd, void* address, size_t length,
                              int access) {
  int code = IBV_REREG_MR_ERR_INPUT;
  const int status = status_call(__func__, [&] {
    check_reregistration(Mr::require(mr), flags, address, length, access);
    code = IBV_REREG_MR_ERR_CMD;
    reregister(object_of<Mr>(mr), flags, pd, address, length, access);
  });
  return status == 0 ? 0 : code;
}

URNIC_EXPORT int ibv_dereg_mr(ibv_mr* mr) {
  await_copies_before_swap<Mr>(mr, [](const Mr& region) {
    const core::Grant grant = region.is_imported ? core::Grant{} : region.entry().grant;
    return base::Range{grant.host, grant.host + grant.length};
  });
  return destroy_call<Mr>(__func__, mr);
}

// Nothing is pinned, so a fork needs no preparation.
URNIC_EXPORT int ibv_fork_init() { return 0; }
URNIC_EXPORT ibv_fork_status ibv_is_fork_initialized() { return IBV_FORK_UNNEEDED; }
URNIC_EXPORT int ibv_dontfork_range(void* /*base*/, size_t /*size*/) { return 0; }
URNIC_EXPORT int ibv_dofork_range(void* /*base*/, size_t /*size*/) { return 0; }
