#include "adapter/abi/verbs/domains.hpp"

#include <fcntl.h>

#include "adapter/abi/verbs/queue_pair.hpp"

namespace urnic::verbs {
namespace {

uint32_t fresh_number() {
  static uint32_t latest = 0;
  if (++latest == 0) ++latest;
  return latest;
}

std::weak_ptr<XrcMembers>& domain_of_file(const runtime::Adapter& adapter, int descriptor) {
  static auto* const domains =
      new std::map<std::tuple<const runtime::Adapter*, dev_t, ino_t>, std::weak_ptr<XrcMembers>>;
  const base::FileId file = base::FileId::of(descriptor);
  if (file == base::FileId{})
    base::refuse(EBADF, "descriptor {} is not open, so it names no XRC domain", descriptor);
  std::erase_if(*domains, [](const auto& entry) { return entry.second.expired(); });
  return (*domains)[{&adapter, file.device, file.inode}];
}

void list(Pd& pd, uint32_t handle) {
  pd.abi() = {pd.context().handle(), handle};
  pd.listing.emplace(
      pd.adapter().shared_domains(), pd.context().file(),
      fabric::ContextFile::Row{
          .kind = fabric::ContextFile::Row::Kind::domain, .handle = handle, .domain = pd.domain});
}

ibv_td* alloc_td(ibv_context* context, ibv_td_init_attr* wanted) {
  return pointer_call("ibv_alloc_td", [&] {
    require_known_bits("comp_mask", required(wanted, "init_attr").comp_mask, 0);
    Context::of(context).profile().require(core::Feature::parent_domains);
    return &Context::of(context).create<Td>().abi();
  });
}

// An adapter may ignore the program's allocators, and urnic does.
ibv_pd* alloc_parent_domain(ibv_context* handle, ibv_parent_domain_init_attr* attributes) {
  return pointer_call("ibv_alloc_parent_domain", [&] {
    Context& context = Context::of(handle);
    context.profile().require(core::Feature::parent_domains);
    const ibv_parent_domain_init_attr& wanted = required(attributes, "attr");
    require_known_bits(
        "comp_mask", wanted.comp_mask,
        IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT);
    return &context.create<Pd>(&part<Pd>(context, wanted.pd), optional_part<Td>(context, wanted.td))
                .abi();
  });
}

ibv_xrcd* open_xrcd(ibv_context* context, ibv_xrcd_init_attr* wanted) {
  return pointer_call("ibv_open_xrcd", [&] {
    Context::of(context).profile().require(core::Feature::xrc);
    return &Context::of(context).create<Xrcd>(required(wanted, "xrcd_init_attr")).abi();
  });
}

}  // namespace

Pd::Pd(Context& context, Pd* parent, Td* thread_domain)
    : Object(context),
      quota(context, Quota::Of::domains),
      parent(parent),
      thread_domain(thread_domain),
      domain(parent != nullptr ? parent->domain : core::Domain{fresh_number()}) {
  if (parent != nullptr) {
    abi() = parent->abi();
  } else {
    list(*this, context.file()->handle_for(raw(domain)));
  }
}

Pd::Pd(Context& context, uint32_t handle)
    : Object(context),
      quota(context, Quota::Of::domains),
      domain(adapter()
                 .shared_domains()
                 .import_domain(context.file(), handle)
                 .value_or(core::Domain{fresh_number()})),
      is_imported(true) {
  list(*this, handle);
}

Xrcd::Xrcd(Context& context, const ibv_xrcd_init_attr& wanted) : Object(context) {
  if (wanted.comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS)) {
    base::refuse(EINVAL, "comp_mask must be IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS");
  }
  abi().context = context.handle();
  std::weak_ptr<XrcMembers> nameless;
  std::weak_ptr<XrcMembers>& known =
      wanted.fd == -1 ? nameless : domain_of_file(adapter(), wanted.fd);
  members = known.lock();
  if (members) {
    if ((wanted.oflags & O_EXCL) != 0) base::refuse(EINVAL, "that file has an XRC domain already");
    return;
  }
  const bool is_shared = wanted.fd != -1 && context.profile().has(core::Feature::sharing);
  if ((wanted.oflags & O_CREAT) == 0 && !is_shared) {
    if (wanted.fd == -1) base::refuse(EINVAL, "an XRC domain without a file needs O_CREAT");
    context.profile().require(core::Feature::sharing);
  }
  known = members = std::make_shared<XrcMembers>();
  members->domain = core::XrcDomain{fresh_number()};
  if (!is_shared) return;
  const auto raise = [&targets = members->targets](Qpn number, ibv_event_type event) {
    for (const auto& [each, target] : targets) {
      if (number == each || number == Qpn{}) target.lock()->raise(event);
    }
  };
  members->keeper =
      std::make_unique<XrcLink>(adapter(), members->domain, wanted.fd, wanted.oflags, raise);
}

void add_domain_operations(verbs_context& operations) {
  operations.alloc_td = alloc_td;
  operations.dealloc_td = [](ibv_td* td) { return destroy_call<Td>("ibv_dealloc_td", td); };
  operations.alloc_parent_domain = alloc_parent_domain;
  operations.open_xrcd = open_xrcd;
  operations.close_xrcd = [](ibv_xrcd* xrcd) { return destroy_call<Xrcd>("ibv_close_xrcd", xrcd); };
}

}  // namespace urnic::verbs

using namespace urnic::verbs;

URNIC_EXPORT ibv_pd* ibv_alloc_pd(ibv_context* context) {
  return pointer_call(__func__,
                      [&] { return &Context::of(context).create<Pd>(nullptr, nullptr).abi(); });
}

URNIC_EXPORT int ibv_dealloc_pd(ibv_pd* pd) { return destroy_call<Pd>(__func__, pd); }
