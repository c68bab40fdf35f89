#include "adapter/abi/verbs/domains.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace urnic::verbs {
namespace {

uint32_t fresh_number() {
  static uint32_t latest = 0;
  if (++latest == 0) ++latest;
  return latest;
}

// Each process has its own domain for a file, since a target QP serves only its own process's SRQs.
std::weak_ptr<XrcMembers>& domain_of_file(int file) {
  static auto* const domains =
      new std::map<std::tuple<pid_t, dev_t, ino_t>, std::weak_ptr<XrcMembers>>;
  struct stat status {};
  base::checked(fstat(file, &status), "use that descriptor to name an XRC domain");
  std::erase_if(*domains, [](const auto& entry) { return entry.second.expired(); });
  return (*domains)[{getpid(), status.st_dev, status.st_ino}];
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
  abi() = {context.handle(), raw(domain)};
}

Xrcd::Xrcd(Context& context, const ibv_xrcd_init_attr& wanted) : Object(context) {
  if (wanted.comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS)) {
    base::refuse(EINVAL, "comp_mask must be IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS");
  }
  abi().context = context.handle();
  std::weak_ptr<XrcMembers> nameless;
  std::weak_ptr<XrcMembers>& known = wanted.fd == -1 ? nameless : domain_of_file(wanted.fd);
  members = known.lock();
  if (members) {
    if ((wanted.oflags & O_EXCL) != 0) base::refuse(EINVAL, "that file has an XRC domain already");
    return;
  }
  if ((wanted.oflags & O_CREAT) == 0) {
    if (wanted.fd == -1) base::refuse(EINVAL, "an XRC domain without a file needs O_CREAT");
    base::refuse(EOPNOTSUPP, "urnic cannot open an XRC domain that another process created");
  }
  known = members = std::make_shared<XrcMembers>();
  members->domain = core::XrcDomain{fresh_number()};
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
