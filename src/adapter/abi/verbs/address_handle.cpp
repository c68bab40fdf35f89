#include "adapter/abi/verbs/address_handle.hpp"

#include <bit>

#include "adapter/core/gid_table.hpp"
#include "protocol/ip.hpp"

namespace urnic::verbs {
namespace {

ibv_ah_attr reply_address(const core::Host& host, uint8_t port, const ibv_wc& wc,
                          const ibv_grh* grh) {
  require_port(port);
  if ((wc.wc_flags & IBV_WC_GRH) == 0) base::refuse(EINVAL, "the completion has no IBV_WC_GRH");
  protocol::RouteHeader header;
  std::memcpy(header.data(), &required(grh, "grh"), header.size());
  const std::optional<protocol::Flow> flow = protocol::parse_route_header(header);
  if (!flow) base::refuse(EINVAL, "grh does not point at the first 40 bytes of a UD receive");

  return address_vector(host, flow->source, UINT8_MAX, flow->traffic_class);
}

ibv_ah* create(Pd& pd, const ibv_ah_attr& attributes) {
  if (strict::Auditor* auditor = pd.adapter().auditor()) auditor->on_address(attributes);
  require_port(attributes.port_num);
  if (attributes.is_global == 0 && attributes.dlid == 0) {
    base::refuse(EINVAL, "the address has neither a GID nor a LID; set is_global and grh.dgid");
  }
  return &pd.context().create<Ah>(pd, path_for(pd.adapter().host(), attributes)).abi();
}

}  // namespace

void require_port(uint32_t port) {
  if (port != 1) base::refuse(EINVAL, "the port number is {}, but the only port is 1", port);
}

ibv_mtu mtu_of(const core::Host& host) { return core::mtu_holding(host.mtu_bytes()); }

ibv_gid gid_of(const Address& address) { return std::bit_cast<ibv_gid>(address.gid); }

ibv_ah_attr address_vector(const core::Host& host, const Address& destination, uint8_t hop_limit,
                           uint8_t traffic_class) {
  const uint8_t gid_index = core::GidTable(host).index_for(destination.family());
  ibv_ah_attr attributes{};
  attributes.grh = {gid_of(destination), 0, gid_index, hop_limit, traffic_class};
  attributes.is_global = 1;
  attributes.port_num = 1;
  return attributes;
}

Path path_for(const core::Host& host, const ibv_ah_attr& attributes) {
  if (attributes.is_global == 0) {
    if (const auto sibling = host.sibling_address(attributes.dlid))
      return {*sibling, Path::Reach::network};
    return {host.addresses().front(), Path::Reach::this_host};
  }

  const ibv_global_route& route = attributes.grh;
  const core::GidTable table(host);
  const core::GidEntry* source = table.find(route.sgid_index);
  if (route.sgid_index >= table.end()) {
    base::refuse(EINVAL, "sgid_index is {}, but the last GID is {}", route.sgid_index,
                 table.end() - 1);
  }
  if (source == nullptr)
    base::refuse(EINVAL, "sgid_index is {}, but that GID is not set", route.sgid_index);
  const Address destination = Address::from_gid(&route.dgid);
  Path path = host.path_to(core::GidTable::address_behind(destination), source->address.family());
  const bool families_differ =
      destination.family() != source->gid.family() ||
      core::GidTable::address_behind(destination).family() != source->address.family();
  if (path.reach != Path::Reach::nowhere && !destination.is_multicast() &&
      !destination.is_wildcard() && families_differ) {
    base::refuse(EINVAL, "GID {} is {}, but the destination, {}, is of the other IP version",
                 route.sgid_index, source->gid.text(), destination.text());
  }
  path.traffic_class = route.traffic_class;
  // As in Linux, any other packet gets the hop limit of its route.
  if (destination.is_multicast() && route.hop_limit != 0) path.hop_limit = route.hop_limit;
  return path;
}

}  // namespace urnic::verbs

using namespace urnic::verbs;

URNIC_EXPORT ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attributes) {
  return pointer_call(__func__,
                      [&] { return create(object_of<Pd>(pd), required(attributes, "attr")); });
}

URNIC_EXPORT int ibv_init_ah_from_wc(ibv_context* context, uint8_t port, ibv_wc* wc, ibv_grh* grh,
                                     ibv_ah_attr* attributes) {
  return minus_one_call(__func__, [&] {
    required(attributes, "ah_attr") =
        reply_address(Context::of(context).adapter().host(), port, required(wc, "wc"), grh);
  });
}

URNIC_EXPORT ibv_ah* ibv_create_ah_from_wc(ibv_pd* handle, ibv_wc* wc, ibv_grh* grh, uint8_t port) {
  return pointer_call(__func__, [&] {
    Pd& pd = object_of<Pd>(handle);
    return create(pd, reply_address(pd.adapter().host(), port, required(wc, "wc"), grh));
  });
}

URNIC_EXPORT int ibv_destroy_ah(ibv_ah* ah) { return destroy_call<Ah>(__func__, ah); }
