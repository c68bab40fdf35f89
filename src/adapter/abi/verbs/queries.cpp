// What the device and its port say about themselves.
#include <unistd.h>

#include "adapter/abi/verbs/address_handle.hpp"
#include "adapter/abi/verbs/device.hpp"
#include "adapter/core/gid_table.hpp"
#include "base/product.hpp"

#undef ibv_query_port

namespace urnic::verbs {
namespace {

using core::Feature;

constexpr uint16_t default_pkey = 0xffff;
constexpr uint64_t clock_khz = 1'000'000;

// The link's speed, as four lanes of 25 Gbit/s.
constexpr uint8_t four_lanes = 2;
constexpr uint8_t edr_speed = 32;
constexpr uint64_t speed_in_100_mbits = link_bits_per_second / 100'000'000;

ibv_device_attr basic_attributes(const runtime::Adapter& adapter) {
  const core::Profile& profile = adapter.profile();
  const auto if_it_has = [&](Feature feature, unsigned flags) {
    return profile.has(feature) ? flags : 0;
  };
  const bool waits_for_receives = profile.rules().empty_receive_queue == core::Failure::no_receive;
  ibv_device_attr device{};
  version.copy(device.fw_ver, sizeof device.fw_ver - 1);
  device.node_guid = device.sys_image_guid = htobe64(adapter.host().guid());
  device.max_mr_size = profile.max_mr_size;
  device.page_size_cap = ~(base::page_bytes() - 1);
  device.vendor_id = vendor_id;
  device.vendor_part_id = 1;
  device.device_cap_flags =
      IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_SYS_IMAGE_GUID |
      (waits_for_receives ? IBV_DEVICE_RC_RNR_NAK_GEN : 0) |
      if_it_has(Feature::resize, if_it_has(Feature::srq, IBV_DEVICE_SRQ_RESIZE)) |
      if_it_has(Feature::windows, IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B) |
      if_it_has(Feature::invalidate, IBV_DEVICE_MEM_MGT_EXTENSIONS) |
      if_it_has(Feature::xrc, IBV_DEVICE_XRC);
#define URNIC_COPY(name) device.name = static_cast<int>(profile.name);
  // clang-format off
  URNIC_COPY(max_qp) URNIC_COPY(max_qp_wr) URNIC_COPY(max_sge) URNIC_COPY(max_sge_rd)
  URNIC_COPY(max_qp_rd_atom) URNIC_COPY(max_qp_init_rd_atom) URNIC_COPY(max_cq) URNIC_COPY(max_cqe)
  URNIC_COPY(max_mr) URNIC_COPY(max_mw) URNIC_COPY(max_pd) URNIC_COPY(max_ah)
  URNIC_COPY(max_srq) URNIC_COPY(max_srq_wr) URNIC_COPY(max_srq_sge)
  URNIC_COPY(max_mcast_grp) URNIC_COPY(max_mcast_qp_attach)
  // clang-format on
#undef URNIC_COPY
                      device.max_res_rd_atom = device.max_qp_rd_atom * device.max_qp;
  device.max_total_mcast_qp_attach = device.max_mcast_grp * device.max_mcast_qp_attach;
  device.atomic_cap = profile.has(Feature::atomics) ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE;
  device.max_pkeys = 1;
  device.local_ca_ack_delay = 15;
  device.phys_port_cnt = 1;
  return device;
}

void add_odp_capabilities(const core::Profile& profile, ibv_device_attr_ex& device) {
  constexpr uint32_t odp_flush = 1U << 6;
  constexpr uint32_t odp_atomic_write = 1U << 7;
  const auto if_it_has = [&](Feature feature, uint32_t flags) {
    return profile.has(feature) ? flags : 0;
  };
  const uint32_t datagrams = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV |
                             if_it_has(Feature::srq, IBV_ODP_SUPPORT_SRQ_RECV);
  const uint32_t unreliable = datagrams | IBV_ODP_SUPPORT_WRITE;
  const uint32_t reliable =
      unreliable | IBV_ODP_SUPPORT_READ | if_it_has(Feature::atomics, IBV_ODP_SUPPORT_ATOMIC) |
      if_it_has(Feature::flush, odp_flush) | if_it_has(Feature::atomic_write, odp_atomic_write);
  device.odp_caps = {
      IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
      {reliable, if_it_has(Feature::uc, unreliable), if_it_has(Feature::ud, datagrams)}};
  device.xrc_odp_caps = if_it_has(Feature::xrc, reliable);
}

ibv_device_attr_ex extended_attributes(const runtime::Adapter& adapter) {
  const core::Profile& profile = adapter.profile();
  ibv_device_attr_ex device{};
  device.orig_attr = basic_attributes(adapter);
  device.device_cap_flags_ex = device.orig_attr.device_cap_flags;
  if (profile.has(Feature::odp)) add_odp_capabilities(profile, device);
  if (profile.has(Feature::timestamps)) {
    device.completion_timestamp_mask = UINT64_MAX;
    device.hca_core_clock = clock_khz;
  }
  if (profile.has(Feature::moderation)) device.cq_mod_caps = {UINT16_MAX, UINT16_MAX};
  if (profile.has(Feature::rate_limit)) {
    device.packet_pacing_caps = {
        1, core::limits::rate_kbps,
        1U << IBV_QPT_RC | 1U << IBV_QPT_UC | 1U << IBV_QPT_UD | 1U << IBV_QPT_XRC_SEND};
  }
  if (profile.has(Feature::tag_matching)) {
    device.tm_caps = {core::limits::rendezvous_header_bytes, core::limits::tags, IBV_TM_CAP_RC,
                      core::limits::tags, static_cast<uint32_t>(profile.max_srq_sge)};
  }
  device.max_dm_size = profile.max_dm_size;
  device.phys_port_cnt_ex = 1;
  return device;
}

const core::Host& host_at(ibv_context* context, uint32_t port) {
  const core::Host& host = Context::require(context).adapter().host();
  require_port(port);
  return host;
}

int query_device_ex(ibv_context* context, const ibv_query_device_ex_input* input,
                    ibv_device_attr_ex* attributes, size_t size) {
  return status_call("ibv_query_device_ex", [&] {
    if (input != nullptr) require_known_bits("comp_mask", input->comp_mask, 0);
    copy_out(extended_attributes(Context::require(context).adapter()), attributes, size);
  });
}

int query_port(ibv_context* context, uint8_t number, ibv_port_attr* attributes, size_t size) {
  return status_call("ibv_query_port", [&] {
    ibv_port_attr port{};
    const bool is_up = Context::require(context).adapter().health().port_is_up();
    port.state = is_up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
    const core::Profile& profile = Context::require(context).profile();
    port.max_mtu = core::mtu_holding(static_cast<uint32_t>(profile.max_mtu));
    const core::Host& host = host_at(context, number);
    port.active_mtu = mtu_of(host);
    port.lid = host.lid();
    port.gid_tbl_len = static_cast<int>(core::GidTable(host).length());
    port.port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS;
    port.max_msg_sz = static_cast<uint32_t>(profile.max_msg_sz);
    port.pkey_tbl_len = 1;
    port.max_vl_num = 1;
    port.active_width = four_lanes;
    port.active_speed = edr_speed;
    port.phys_state = physical_state(is_up);
    port.link_layer = IBV_LINK_LAYER_ETHERNET;
    port.flags = IBV_QPF_GRH_REQUIRED;
    copy_out(port, attributes, size);
  });
}

int query_rt_values(ibv_context* context, ibv_values_ex* values) {
  return status_call("ibv_query_rt_values_ex", [&] {
    ibv_values_ex& wanted = required(values, "values");
    require_known_bits("comp_mask", wanted.comp_mask, IBV_VALUES_MASK_RAW_CLOCK);
    Context::require(context).profile().require(Feature::timestamps);
    // Like hardware, this gives the whole count of cycles in tv_nsec.
    const Time now = Context::require(context).adapter().nic().scheduler.now();
    wanted.raw_clock = {0, now.time_since_epoch().count()};
  });
}

// Nothing for an entry that is not set.
std::optional<ibv_gid_entry> gid_entry(ibv_context* context, uint32_t port, uint32_t index) {
  const core::Host& host = host_at(context, port);
  const core::GidTable table(host);
  base::require_at_most("the GID index", index, table.length() - 1);
  const core::GidEntry* entry = table.find(index);
  if (entry == nullptr) return std::nullopt;
  return ibv_gid_entry{gid_of(entry->gid), index, 1, entry->type, host.interface_index()};
}

}  // namespace

void add_query_operations(verbs_context& operations) {
  operations.query_device_ex = query_device_ex;
  operations.query_port = query_port;
  operations.query_rt_values = query_rt_values;
  operations.context.ops._compat_query_device = ibv_query_device;
  operations.context.ops._compat_query_port = ibv_query_port;
}

}  // namespace urnic::verbs

using namespace urnic;
using namespace urnic::verbs;

URNIC_EXPORT int ibv_query_device(ibv_context* context, ibv_device_attr* attributes) {
  return status_call(__func__, [&] {
    required(attributes, "device_attr") = basic_attributes(Context::require(context).adapter());
  });
}

// Programs that call this have the structure as it was before port_cap_flags2.
URNIC_EXPORT int ibv_query_port(ibv_context* context, uint8_t port,
                                _compat_ibv_port_attr* attributes) {
  return query_port(context, port, reinterpret_cast<ibv_port_attr*>(attributes),
                    offsetof(ibv_port_attr, port_cap_flags2));
}

URNIC_EXPORT int ibv_query_port_speed(ibv_context* context, uint32_t port, uint64_t* speed) {
  return status_call(__func__, [&] {
    host_at(context, port);
    required(speed, "port_speed") = speed_in_100_mbits;
  });
}

URNIC_EXPORT int ibv_query_gid(ibv_context* context, uint8_t port, int index, ibv_gid* gid) {
  return minus_one_call(__func__, [&] {
    const auto entry = gid_entry(context, port, static_cast<uint32_t>(index));
    required(gid, "gid") = entry.value_or(ibv_gid_entry{}).gid;
  });
}

// NOLINTNEXTLINE(bugprone-reserved-identifier)
URNIC_EXPORT int _ibv_query_gid_ex(ibv_context* context, uint32_t port, uint32_t index,
                                   ibv_gid_entry* result, uint32_t flags, size_t size) {
  return status_call("ibv_query_gid_ex", [&] {
    require_known_bits("flags", flags, 0);
    const auto entry = gid_entry(context, port, index);
    if (!entry) base::refuse(ENODATA, "GID {} is not set", index);
    copy_out(*entry, result, size);
  });
}

// NOLINTNEXTLINE(bugprone-reserved-identifier)
URNIC_EXPORT ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, size_t room,
                                          uint32_t flags, size_t size) {
  uint32_t count = 0;
  const int status = status_call("ibv_query_gid_table", [&] {
    require_known_bits("flags", flags, 0);
    auto* next = reinterpret_cast<std::byte*>(entries);
    const uint32_t end = core::GidTable(host_at(context, 1)).end();
    for (uint32_t index = 0; index < end; ++index) {
      const auto entry = gid_entry(context, 1, index);
      if (!entry) continue;
      if (count == room) base::refuse(EINVAL, "the table has more than max_entries, {}", room);
      copy_out(*entry, next + count++ * size, size);
    }
  });
  return status != 0 ? -status : ssize_t{count};
}

// Private to rdma-core, but ibv_devinfo and pyverbs call it.
URNIC_EXPORT int ibv_query_gid_type(ibv_context* context, uint8_t port, unsigned index, int* type) {
  return minus_one_call(__func__, [&] {
    constexpr int sysfs_roce_v2 = 1;
    const auto entry = gid_entry(context, port, index);
    required(type, "type") = entry && entry->gid_type == IBV_GID_TYPE_ROCE_V2 ? sysfs_roce_v2 : 0;
  });
}

URNIC_EXPORT int ibv_query_pkey(ibv_context* context, uint8_t port, int index, __be16* pkey) {
  return minus_one_call(__func__, [&] {
    host_at(context, port);
    base::require_at_most("the P_Key index", static_cast<uint32_t>(index), 0);
    required(pkey, "pkey") = default_pkey;
  });
}

URNIC_EXPORT int ibv_get_pkey_index(ibv_context* context, uint8_t port, __be16 pkey) {
  return minus_one_call(__func__, [&] {
    host_at(context, port);
    if (pkey != default_pkey) base::refuse(ENOENT, "the only P_Key is {:#x}", default_pkey);
  });
}
