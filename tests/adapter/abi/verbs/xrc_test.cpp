// XRC, within one process and across several.
#include <fcntl.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>

#include "adapter/abi/verbs/pair.hpp"

namespace urnic::test {
namespace {

ibv_xrcd* open_domain(const Node& node, int file, int flags) {
  ibv_xrcd_init_attr wanted{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, file, flags};
  return ibv_open_xrcd(node.context, &wanted);
}

ibv_qp* create_target(const Node& node, ibv_xrcd* domain) {
  ibv_qp_init_attr_ex target{
      .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = domain};
  return check(ibv_create_qp_ex(node.context, &target), "the target");
}

ibv_qp* open_target(const Node& node, ibv_xrcd* domain, uint32_t number) {
  ibv_qp_open_attr wanted{IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
                          number, domain, nullptr, IBV_QPT_XRC_RECV};
  return ibv_open_qp(node.context, &wanted);
}

// Gives the node an SRQ in the domain, and returns its number.
uint32_t add_xrc_srq(Node& node, ibv_xrcd* domain) {
  ibv_srq_init_attr_ex shared{
      nullptr,
      {128, 1, 0},
      IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
      IBV_SRQT_XRC,
      node.pd,
      domain,
      node.cq};
  node.srq = check(ibv_create_srq_ex(node.context, &shared), "the SRQ");
  uint32_t number = 0;
  check(ibv_get_srq_num(node.srq, &number), "ibv_get_srq_num");
  return number;
}

Node::Edit through(uint32_t srq) {
  return [srq](ibv_send_wr& request) { request.qp_type.xrc.remote_srqn = srq; };
}

using Xrc = Pair;

TEST_F(Xrc, ARequestNamesItsSrqAndWithItItsDomain) {
  open({.type = IBV_QPT_XRC_SEND});
  const auto become = [](Node& node) {
    ibv_xrcd* domain = open_domain(node, -1, O_CREAT);
    node.qp = create_target(node, domain);
    return add_xrc_srq(node, domain);
  };
  const uint32_t foreign = b(become);
  const uint32_t number = b(become);
  b_connects({}, IBV_QPS_RTR);
  a->connect(b_qp_info());
  fill_pattern(a->bytes(0, 50'000), 1);
  b_receives(50'000);
  EXPECT_EQ(a->run({IBV_WR_SEND, 50'000}, through(number)), IBV_WC_SUCCESS);
  EXPECT_EQ(b_polls().byte_len, 50'000);
  EXPECT_EQ(a->run({IBV_WR_RDMA_READ, 50'000, 50'000}, through(number)), IBV_WC_SUCCESS);
  EXPECT_TRUE(has_pattern(a->bytes(50'000, 50'000), 1));
  EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE}, through(foreign)), IBV_WC_REM_INV_REQ_ERR);
}

// Four processes with one target, which the first has made, and a sender in this process.
class SharedXrc : public testing::Test {
 protected:
  void SetUp() override {
    sender = std::make_unique<Node>(test::Setup{.type = IBV_QPT_XRC_SEND});
    for (size_t index = 0; index < members.size(); ++index) {
      members[index].open({});
      srqs[index] = members[index]([descriptor = fileno(file.get()), made = target](Node& node) {
        ibv_xrcd* domain = check(open_domain(node, descriptor, made == 0 ? O_CREAT : 0), "open");
        node.qp = made == 0 ? create_target(node, domain)
                            : check(open_target(node, domain, made), "ibv_open_qp");
        return add_xrc_srq(node, domain);
      });
      ends[index] = members[index]([](Node& node) { return node.qp_info(); });
      target = ends[index].qpn;
    }
    // Any process that has the target open can move it.
    members[1]([info = sender->qp_info()](Node& node) { node.connect(info, {}, IBV_QPS_RTR); });
    sender->connect(ends[0], {.timeout = 18});
  }

  ibv_wc_status run_at(size_t member, const WorkRequest& work) {
    sender->peer = ends[member];
    return sender->run(work, through(srqs[member]));
  }

  void kill_member(size_t member) {
    kill(members[member].pid(), SIGKILL);
    members[member].reap();
  }

  std::unique_ptr<FILE, int (*)(FILE*)> file{std::tmpfile(), std::fclose};
  std::array<Peer, 4> members{Peer(true), Peer(true), Peer(true), Peer(true)};
  std::array<uint32_t, 4> srqs{};
  std::array<QpInfo, 4> ends{};
  uint32_t target = 0;
  std::unique_ptr<Node> sender;
};

TEST_F(SharedXrc, TheOthersLoseNothingWhenItsMakerIsKilled) {
  constexpr uint32_t each = 40;
  constexpr uint32_t length = 6000;
  const auto seed_of = [](size_t member, uint64_t number) { return 100 * member + number; };
  for (size_t member = 1; member < members.size(); ++member) {
    members[member]([](Node& node) {
      for (uint64_t number = 0; number < each; ++number)
        node.receive(length, number * length, number);
    });
  }
  for (uint64_t sent = 0; sent < uint64_t{3} * each; ++sent) {
    const size_t member = 1 + sent % 3;
    fill_pattern(sender->bytes(sent * length, length), seed_of(member, sent / 3));
    sender->post({IBV_WR_SEND, length, sent * length}, through(srqs[member]));
    if (sent == each) kill_member(0);
  }
  for (uint32_t sent = 0; sent < 3 * each; ++sent) ASSERT_EQ(sender->poll().status, IBV_WC_SUCCESS);
  for (size_t member = 1; member < members.size(); ++member) {
    EXPECT_EQ(each, members[member]([=, number_of_target = target](Node& node) {
                uint32_t good = 0;
                for (uint64_t number = 0; number < each; ++number) {
                  const ibv_wc wc = node.poll();
                  good += wc.status == IBV_WC_SUCCESS && wc.wr_id == number &&
                          wc.byte_len == length && wc.qp_num == number_of_target &&
                          has_pattern(node.bytes(number * length, length), seed_of(member, number));
                }
                return good;
              }));
  }
  // As on hardware, a request for an SRQ that has gone ends the connection.
  EXPECT_EQ(run_at(0, {}), IBV_WC_REM_INV_REQ_ERR);
  for (const ibv_event_type event : {IBV_EVENT_COMM_EST, IBV_EVENT_QP_REQ_ERR})
    EXPECT_EQ(members[3]([](Node& node) { return node.event(); }), event);
  EXPECT_EQ(members[2]([](Node& node) { return node.state(); }), IBV_QPS_ERR);
}

TEST_F(SharedXrc, EachOperationUsesTheMemoryOfItsSrqsProcess) {
  constexpr uint32_t length = 400'000;
  for (size_t member = 0; member < members.size(); ++member) {
    fill_pattern(sender->bytes(0, length), member);
    EXPECT_EQ(run_at(member, {IBV_WR_RDMA_WRITE, length, 0, 8}), IBV_WC_SUCCESS);
    EXPECT_EQ(run_at(member, {.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .compare_add = member + 1}),
              IBV_WC_SUCCESS);
  }
  for (size_t member = 0; member < members.size(); ++member) {
    EXPECT_EQ(run_at(member, {IBV_WR_RDMA_READ, length + 8}), IBV_WC_SUCCESS);
    EXPECT_EQ(sender->word(0), member + 1);
    EXPECT_TRUE(has_pattern(sender->bytes(8, length), member));
  }
  ends[2].rkey = ends[1].rkey;
  EXPECT_EQ(run_at(2, {IBV_WR_RDMA_WRITE}), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(SharedXrc, ASendWaitsForItsReceiveAndFailsOneThatIsTooSmall) {
  sender->post({.length = 16}, through(srqs[2]));
  EXPECT_FALSE(sender->try_poll());
  members[2]([](Node& node) { node.receive(16), node.receive(15); });
  EXPECT_EQ(sender->poll().status, IBV_WC_SUCCESS);
  EXPECT_EQ(run_at(2, {.length = 16}), IBV_WC_REM_INV_REQ_ERR);
  EXPECT_EQ(members[2]([](Node& node) { return node.poll().status; }), IBV_WC_SUCCESS);
  EXPECT_EQ(members[2]([](Node& node) { return node.poll().status; }), IBV_WC_LOC_LEN_ERR);
}

TEST_F(SharedXrc, ControlCallsAndRequestsDoNotWaitForEachOther) {
  members[1].start([](Node& node) {
    while (std::atomic_ref(node.word(0)).load() != 200) node.state();
  });
  for (int sent = 0; sent < 200; ++sent)
    ASSERT_EQ(run_at(1, {.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .compare_add = 1}), IBV_WC_SUCCESS);
  members[1].finish();
}

// It is the one process besides the test's own that holds the domain's file.
pid_t keeper_of(FILE* file) {
  struct stat wanted {};
  fstat(fileno(file), &wanted);
  std::error_code gone;
  for (const auto& process : std::filesystem::directory_iterator("/proc")) {
    if (std::filesystem::read_symlink(process.path() / "exe", gone).filename() != "xrc-keeper")
      continue;
    for (const auto& descriptor :
         std::filesystem::directory_iterator(process.path() / "fd", gone)) {
      struct stat held {};
      if (stat(descriptor.path().c_str(), &held) == 0 && held.st_dev == wanted.st_dev &&
          held.st_ino == wanted.st_ino)
        return std::stoi(process.path().filename());
    }
  }
  throw std::runtime_error("the domain has no keeper");
}

TEST_F(SharedXrc, ItsProcessesAreToldIfItsKeeperIsKilled) {
  kill(keeper_of(file.get()), SIGKILL);
  EXPECT_EQ(members[2]([](Node& node) { return node.event(); }), IBV_EVENT_QP_FATAL);
  EXPECT_EQ(members[2]([](Node& node) { return node.move_to(IBV_QPS_RESET); }), EIO);
  EXPECT_EQ(members[2]([](Node& node) { return ibv_destroy_qp(node.qp); }), 0);
}

TEST_F(SharedXrc, ATargetAndItsDomainLastAsLongAsAnyProcessHasThemOpen) {
  const int descriptor = fileno(file.get());
  EXPECT_EQ(error_of(open_domain(*sender, descriptor, O_CREAT | O_EXCL)), EINVAL);
  ibv_xrcd* domain = check(open_domain(*sender, descriptor, 0), "ibv_open_xrcd");
  EXPECT_EQ(error_of(open_target(*sender, domain, target ^ 1)), EINVAL);
  ibv_qp* own = check(open_target(*sender, domain, target), "ibv_open_qp");
  for (size_t member = 0; member < members.size(); ++member) kill_member(member);
  ibv_qp* again = check(open_target(*sender, domain, target), "ibv_open_qp");
  EXPECT_EQ(ibv_destroy_qp(own), 0);
  sender->qp = again;
  EXPECT_EQ(sender->state(), IBV_QPS_RTR);
  EXPECT_EQ(ibv_close_xrcd(domain), EBUSY);
  EXPECT_EQ(ibv_destroy_qp(again), 0);
  EXPECT_EQ(error_of(open_target(*sender, domain, target)), EINVAL);
  EXPECT_EQ(ibv_close_xrcd(domain), 0);
  EXPECT_EQ(error_of(open_domain(*sender, descriptor, 0)), EAGAIN);
  EXPECT_EQ(error_of(open_domain(*sender, descriptor, O_CREAT | O_EXCL)), 0);
}

}  // namespace
}  // namespace urnic::test
