// What --like imitates of each adapter. The figures are those of its Linux driver, in 6.12 for rxe
// and siw, or of its published ibv_devinfo output. A limit that is above urnic's own is left out.
//
// The vendor and part ids stay urnic's, because clients choose a vendor's direct verbs by them.
#pragma once

#include <array>

#include "base/device_list.hpp"

namespace urnic::core {

struct ModelFacts {
  // Of a RoCE port. An iWARP port of any model but urnic has one GID, which is its MAC address.
  uint32_t gid_table_length;
  bool has_link_local_gid;
  bool has_roce_v1;  // Each address is listed twice, first as RoCE v1.
  // As --limit and --without take them.
  std::string_view limits;
  std::string_view without;
};

// By base::Model.
inline constexpr std::array<ModelFacts, base::model_names.size()> model_facts{{
    {4, false, false, "", ""},
    {255, true, true,
     "max_qp_rd_atom=16,max_qp_init_rd_atom=16,max_cqe=4194303,max_srq_wr=32767,"
     "max_msg_sz=1073741824,max_dm_size=131072",
     "atomic-write,flush"},
    {1024, true, false,
     "max_inline_data=512,max_cqe=32767,max_srq_sge=27,max_ah=32767,max_mcast_qp_attach=56",
     "xrc,odp,device-memory,null-region,parent-domains,moderation,timestamps,rate-limit,"
     "tag-matching,dma-buf,ece"},
    {32, true, false,
     "max_qp=4092,max_qp_wr=8127,max_sge=6,max_cq=8189,max_cqe=1048574,max_qp_rd_atom=8,"
     "max_qp_init_rd_atom=8,max_mcast_qp_attach=8,max_mr_size=35184372088832",
     "srq,uc,atomics,atomic-write,flush,windows,odp,device-memory,null-region,parent-domains,"
     "moderation,timestamps,rate-limit,ece"},
    {1, false, false, "max_sge=6,max_srq_sge=6,max_sge_rd=1,max_cqe=3276800",
     "atomics,immediate,windows,odp,device-memory,null-region,rereg,parent-domains,moderation,"
     "timestamps,extended-api,dma-buf"},
}};

constexpr const ModelFacts& facts_of(base::Model model) { return model_facts[raw(model)]; }

}  // namespace urnic::core
