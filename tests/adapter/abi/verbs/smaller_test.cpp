// Each limit that can be lowered and each feature that can be removed: what the device then
// advertises, and what it does.
#include "adapter/abi/verbs/pair.hpp"

namespace urnic::test {
namespace {

// The adapter reads its variables when the device is first opened.
class Variable {
 public:
  Variable(const char* name, const std::string& value) : name_(name) {
    setenv(name, value.c_str(), 1);
  }
  Variable(const Variable&) = delete;
  ~Variable() { unsetenv(name_); }

 private:
  const char* name_;
};

struct Trial : Node {
  Trial() : Node({.buffer_bytes = 4096, .capacity = {1, 1, 1, 1, 0}, .cq_entries = 2}) {
    check(ibv_query_device_ex(context, nullptr, &device), "ibv_query_device_ex");
    check(ibv_query_port(context, 1, &port), "ibv_query_port");
  }

  int make_qp(ibv_qp_cap capacity, ibv_qp_type type = IBV_QPT_RC) {
    ibv_qp_init_attr wanted{nullptr, cq, cq, nullptr, capacity, type};
    ibv_qp* made = ibv_create_qp(pd, &wanted);
    if (made != nullptr) qp = made;
    return error_of(made);
  }

  int make_srq(uint32_t depth, uint32_t sges) {
    ibv_srq_init_attr wanted{nullptr, {depth, sges}};
    return error_of(ibv_create_srq(pd, &wanted));
  }

  int post_to_self(const WorkRequest& work, const Edit& edit = {}) {
    connect(qp_info(), {.read_depth = 1});
    return try_post(work, edit);
  }

  int make_extended_qp(uint64_t operations) {
    ibv_qp_init_attr_ex wanted{nullptr,
                               cq,
                               cq,
                               nullptr,
                               {1, 1, 1, 1},
                               IBV_QPT_RC,
                               0,
                               IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                               pd};
    wanted.send_ops_flags = operations;
    return error_of(ibv_create_qp_ex(context, &wanted));
  }

  int join_group(uint8_t number) {
    make_qp({1, 1, 1, 1}, IBV_QPT_UD);
    const ibv_gid group{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 239, 1, 1, number}};
    return ibv_attach_mcast(qp, &group, 0);
  }

  int set_depths(uint8_t initiator_depth, uint8_t responder_depth) {
    connect(qp_info(), {.read_depth = 1});
    move_to(IBV_QPS_SQD);
    ibv_qp_attr values{.max_rd_atomic = initiator_depth, .max_dest_rd_atomic = responder_depth};
    return ibv_modify_qp(qp, &values, IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_MAX_DEST_RD_ATOMIC);
  }

  ibv_device_attr_ex device{};
  ibv_port_attr port{};
};

// Makes objects until there are `wanted`, of which the trial had `had`.
template <typename Make>
int repeat(uint32_t had, uint32_t wanted, Make make) {
  int error = 0;
  for (; had < wanted && error == 0; ++had) error = make(static_cast<uint8_t>(had));
  return error;
}

struct Limit {
  const char* name;
  uint64_t (*advertised)(const Trial&);
  int (*use)(Trial&, uint32_t amount);
};

#define DEVICE(field) \
#field, [](const Trial& trial) -> uint64_t { return trial.device.orig_attr.field; }
#define USE(expression) [](Trial& t, uint32_t n) -> int { return expression; }
#define EACH(had, expression) \
  USE(repeat(had, n, [&]([[maybe_unused]] uint8_t index) { return expression; }))

const std::vector<Limit> limits{
    {DEVICE(max_qp), EACH(1, t.make_qp({1, 1, 1, 1}))},
    {DEVICE(max_qp_wr), USE(t.make_qp({1, n, 1, 1}))},
    {DEVICE(max_sge), USE(t.make_qp({1, 1, n, 1}))},
    {DEVICE(max_qp_rd_atom), USE(t.set_depths(1, static_cast<uint8_t>(n)))},
    {DEVICE(max_qp_init_rd_atom), USE(t.set_depths(static_cast<uint8_t>(n), 1))},
    {DEVICE(max_cq), EACH(1, error_of(ibv_create_cq(t.context, 1, nullptr, nullptr, 0)))},
    {DEVICE(max_cqe),
     USE(error_of(ibv_create_cq(t.context, static_cast<int>(n), nullptr, nullptr, 0)))},
    {DEVICE(max_mr), EACH(1, error_of(ibv_reg_mr(t.pd, t.buffer, 1, 0)))},
    {DEVICE(max_mw), EACH(0, error_of(ibv_alloc_mw(t.pd, IBV_MW_TYPE_1)))},
    {DEVICE(max_pd), EACH(1, error_of(ibv_alloc_pd(t.context)))},
    {DEVICE(max_srq), EACH(0, t.make_srq(1, 1))},
    {DEVICE(max_srq_wr), USE(t.make_srq(n, 1))},
    {DEVICE(max_srq_sge), USE(t.make_srq(1, n))},
    {DEVICE(max_mcast_grp), EACH(0, t.join_group(index))},
    {DEVICE(max_mcast_qp_attach), EACH(0, t.join_group(1))},
    {DEVICE(max_ah),
     [](Trial& t, uint32_t n) {
       ibv_ah_attr address = t.address_of(t.qp_info().gid);
       return repeat(0, n, [&](uint8_t) { return error_of(ibv_create_ah(t.pd, &address)); });
     }},
    {DEVICE(max_sge_rd),
     [](Trial& t, uint32_t n) {
       t.make_qp({1, 1, 8, 1});
       std::vector sges(n, t.sge(0, 1));
       return t.post_to_self({IBV_WR_RDMA_READ}, [&](ibv_send_wr& request) {
         request.sg_list = sges.data();
         request.num_sge = static_cast<int>(n);
       });
     }},
    {"max_inline_data", nullptr, USE(t.make_qp({1, 1, 1, 1, n}))},
    {"max_msg_sz", [](const Trial& t) -> uint64_t { return t.port.max_msg_sz; },
     USE(t.post_to_self({IBV_WR_RDMA_WRITE, n}) + t.poll().status)},
    {"max_dm_size", [](const Trial& t) { return t.device.max_dm_size; },
     [](Trial& t, uint32_t n) {
       ibv_alloc_dm_attr wanted{n};
       return error_of(ibv_alloc_dm(t.context, &wanted));
     }},
};

TEST(Smaller, ExactlyALoweredLimitWorks) {
  for (const Limit& limit : limits) {
    SCOPED_TRACE(limit.name);
    const Variable lowered("URNIC_LIMIT", std::string(limit.name) + "=3");
    for (const uint32_t amount : {3, 4}) {
      Trial trial;
      EXPECT_EQ(limit.advertised != nullptr ? limit.advertised(trial) : 3, 3);
      EXPECT_EQ(limit.use(trial, amount) == 0, amount == 3);
    }
  }
}

TEST(Smaller, TheMtuAndARegionsSizeCanBeLowered) {
  const Variable lowered("URNIC_LIMIT", "max_mtu=512, max_mr_size=4096");
  const Trial trial;
  EXPECT_EQ(
      std::tuple(trial.port.max_mtu, trial.port.active_mtu, trial.device.orig_attr.max_mr_size),
      std::tuple(IBV_MTU_512, IBV_MTU_512, 4096));
  std::vector<uint8_t> larger(4097);
  EXPECT_EQ(error_of(ibv_reg_mr(trial.pd, larger.data(), larger.size(), 0)), EINVAL);
}

struct Feature {
  const char* name;
  bool (*is_advertised)(const ibv_device_attr_ex&);
  int (*use)(Trial&);
};

#define ADVERTISES(expression) [](const ibv_device_attr_ex& d) -> bool { return expression; }
#define FLAG(flag) ADVERTISES(d.orig_attr.device_cap_flags& IBV_DEVICE_##flag)
#define TRY(...) [](Trial& t) -> int { __VA_ARGS__; }

const std::vector<Feature> features{
    {"srq", ADVERTISES(d.orig_attr.max_srq), TRY(return t.make_srq(1, 1))},
    {"xrc", FLAG(XRC), TRY(return t.make_qp({1, 0, 1}, IBV_QPT_XRC_SEND))},
    {"uc", nullptr, TRY(return t.make_qp({}, IBV_QPT_UC))},
    {"ud", nullptr, TRY(return t.make_qp({}, IBV_QPT_UD))},
    {"multicast", ADVERTISES(d.orig_attr.max_mcast_grp), TRY(return t.join_group(1))},
    {"atomics", ADVERTISES(d.orig_attr.atomic_cap),
     TRY(return t.post_to_self({IBV_WR_ATOMIC_CMP_AND_SWP}))},
    {"immediate", nullptr, TRY(return t.post_to_self({IBV_WR_RDMA_WRITE_WITH_IMM}))},
    {"invalidate", FLAG(MEM_MGT_EXTENSIONS), TRY(return t.post_to_self({IBV_WR_SEND_WITH_INV}))},
    {"atomic-write", nullptr, TRY(return t.make_extended_qp(IBV_QP_EX_WITH_ATOMIC_WRITE))},
    {"flush", nullptr, TRY(return t.make_extended_qp(1U << 11))},
    {"windows", FLAG(MEM_WINDOW), TRY(return error_of(ibv_alloc_mw(t.pd, IBV_MW_TYPE_2)))},
    {"odp", ADVERTISES(d.odp_caps.general_caps),
     TRY(return error_of(ibv_reg_mr(t.pd, t.buffer, 1, unsigned{IBV_ACCESS_ON_DEMAND})))},
    {"device-memory", ADVERTISES(d.max_dm_size),
     TRY(ibv_alloc_dm_attr wanted{8}; return error_of(ibv_alloc_dm(t.context, &wanted)))},
    {"null-region", nullptr, TRY(return error_of(ibv_alloc_null_mr(t.pd)))},
    {"rereg", nullptr,
     TRY(return ibv_rereg_mr(t.mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, 0) == 0
                    ? 0
                    : errno)},
    {"parent-domains", nullptr,
     TRY(ibv_td_init_attr wanted{}; return error_of(ibv_alloc_td(t.context, &wanted)))},
    {"resize", FLAG(SRQ_RESIZE), TRY(return ibv_resize_cq(t.cq, 8))},
    {"moderation", ADVERTISES(d.cq_mod_caps.max_cq_count),
     TRY(ibv_modify_cq_attr wanted{IBV_CQ_ATTR_MODERATE}; return ibv_modify_cq(t.cq, &wanted))},
    {"timestamps", ADVERTISES(d.hca_core_clock),
     TRY(ibv_values_ex wanted{}; return ibv_query_rt_values_ex(t.context, &wanted))},
    {"rate-limit", ADVERTISES(d.packet_pacing_caps.supported_qpts),
     TRY(t.connect(t.qp_info()); ibv_qp_rate_limit_attr wanted{};
         return ibv_modify_qp_rate_limit(t.qp, &wanted))},
    {"extended-api", nullptr, TRY(return t.make_extended_qp(IBV_QP_EX_WITH_SEND))},
    {"tag-matching", ADVERTISES(d.tm_caps.flags),
     TRY(ibv_cq_init_attr_ex wanted{.cqe = 1, .wc_flags = IBV_WC_EX_WITH_TM_INFO};
         return error_of(ibv_create_cq_ex(t.context, &wanted)))},
    {"dma-buf", nullptr,
     TRY(return error_of(ibv_reg_dmabuf_mr(t.pd, 0, 8, 0, -1, 0)) == EBADF ? 0 : errno)},
    {"sharing", nullptr, TRY(return error_of(ibv_import_pd(t.context, t.pd->handle)))},
    {"ece", nullptr, TRY(ibv_ece answer{}; return ibv_query_ece(t.qp, &answer))},
};

TEST(Smaller, ARemovedFeatureIsNeitherAdvertisedNorGiven) {
  for (const Feature& feature : features) {
    SCOPED_TRACE(feature.name);
    for (const bool is_there : {true, false}) {
      const Variable removed("URNIC_WITHOUT", is_there ? "" : feature.name);
      Trial trial;
      EXPECT_EQ(feature.is_advertised != nullptr ? feature.is_advertised(trial.device) : is_there,
                is_there);
      EXPECT_EQ(feature.use(trial), is_there ? 0 : EOPNOTSUPP);
    }
  }
}

TEST_F(TwoProcesses, AnAdapterWithoutAtomicsRefusesItsPeers) {
  b.open({});
  const Variable removed("URNIC_WITHOUT", "atomics");
  a = std::make_unique<Node>();
  a->connect(b_qp_info());
  b_connects();
  EXPECT_EQ(b([](Node& node) { return node.run({IBV_WR_ATOMIC_FETCH_AND_ADD}); }),
            IBV_WC_REM_INV_REQ_ERR);
}

}  // namespace
}  // namespace urnic::test
