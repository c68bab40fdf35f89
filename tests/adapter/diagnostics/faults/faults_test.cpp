// Fault plans as people type them, and the port that carries them out.
#include <gtest/gtest.h>

#include <algorithm>
#include <fstream>

#include "adapter/diagnostics/faults/lossy_port.hpp"
#include "base/error.hpp"
#include "protocol/icrc.hpp"

namespace urnic::faults {
namespace {

std::string error_for(const std::string& value) {
  try {
    load_plan(value);
  } catch (const base::Error& error) {
    return error.what();
  }
  return "none";
}

std::string file_with(const std::string& text) {
  std::string path = testing::TempDir() + base::format("plan {}.txt", getpid());
  std::ofstream(path, std::ios::binary) << text;
  return path;
}

TEST(Plan, EveryItemIsRead) {
  const Plan plan = load_plan(
      "loss=1%,reorder=0.02,duplicate=3 %,corrupt=1e-3,ecn=100%,delay=1.5ms,buffer=208KiB,"
      "drop=write-middle@2,drop=CNP@1,fail-call=reg_mr@3,fail-call=rdma_connect@1:eagain,"
      "fail-request=IBV_WC_RETRY_EXC_ERR@4,fail-request=10@5,fatal=1min,port-up=2s,port-down=50us");
  EXPECT_EQ(std::tuple(plan.loss, plan.reorder, plan.duplicate, plan.corrupt, plan.ecn),
            std::tuple(0.01, 0.02, 0.03, 0.001, 1));
  EXPECT_EQ(std::pair(plan.delay, plan.buffer_bytes),
            (std::pair<Duration, size_t>(1500us, 212992)));
  EXPECT_EQ(std::tuple(plan.drops.at(0).opcode, plan.drops.at(0).nth, plan.drops.at(1).opcode),
            std::tuple(7, 2, 0x81));
  EXPECT_EQ(std::tuple(plan.calls.at(0).function, plan.calls.at(0).error, plan.calls.at(1).error),
            std::tuple("ibv_reg_mr", ENOMEM, EAGAIN));
  EXPECT_EQ(std::pair(plan.requests.at(0).status, plan.requests.at(1).status),
            std::pair(IBV_WC_RETRY_EXC_ERR, IBV_WC_REM_ACCESS_ERR));
  EXPECT_EQ(std::tuple(plan.device_events.at(0).after, plan.device_events.at(1).after,
                       plan.device_events.at(2).after),
            std::tuple(50us, 2s, 60s));
}

TEST(Plan, AFileIsReadHoweverItWasSaved) {
  const std::string typed =
      "# a bad day, loss=9\r\n\r\nVersion = 1\r\n  LOSS = 1%  # why\r\nDelay=2 MS";
  std::string little = "\xff\xfe";
  std::string big = "\xfe\xff";
  for (const char letter : typed) {
    little += {letter, '\0'};
    big += {'\0', letter};
  }
  for (const std::string& text : {typed, "\xef\xbb\xbf" + typed, little, big,
                                  std::string("loss=0.01\rdelay=2000\u00b5s\r")}) {
    const Plan plan = load_plan(load_plan(file_with(text)).text);
    EXPECT_EQ(std::pair(plan.loss, plan.delay), (std::pair<double, Duration>(0.01, 2ms)));
  }
  std::remove(file_with("").c_str());
}

TEST(Plan, AMistakeIsNamed) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"los=1%", "did you mean 'loss'?"},
      {"loss=5", "a percentage needs its % sign"},
      {"loss=0,5%", "write decimals with a point"},
      {"loss=-1%", "not a chance"},
      {"loss=nan", "not a chance"},
      {"loss=", "not a chance"},
      {"loss=1%,loss=2%", "loss is given twice"},
      {"delay=2", "a time such as"},
      {"delay=1e30s", "the limit of 10 s"},
      {"drop=rc_write_last", "lacks its @N"},
      {"drop=rc_write_last@0", "starts at 1"},
      {"fail-call=ibv_regmr@1", "did you mean 'ibv_reg_mr'?"},
      {"fail-request=SUCCESS@1", "no failed status 'SUCCESS'"},
      {"port-up=1s", "already up at 1000 ms"},
      {"version=2", "reads version 1"},
      {"no such plan", "nor a file that can be read"},
      {"/dev/zero", "longer than the limit of 64 KiB"},
      {file_with("loss=1%\r\n\r\nreorder=often"), ".txt: line 3: reorder: 'often' is not"}};
  for (const auto& [value, wanted] : cases) {
    EXPECT_NE(error_for(value).find(wanted), std::string::npos) << error_for(value);
  }
  std::remove(file_with("").c_str());
}

struct Arrival {
  uint32_t number;
  Duration delay;
  bool marked;
  bool damaged;

  bool operator==(const Arrival&) const = default;
};

// Sends 10,000 numbered WRITE MIDDLEs in batches, with an ACK after each `batch_size`.
class LossyRun final : roce::Port {
 public:
  LossyRun(const char* text, uint64_t seed, size_t batch_size = 10) : plan_(Plan::parse(text)) {
    LossyPort port(plan_, seed, *this, scheduler_, counters);
    for (uint32_t number = 0; number < 10'000;) {
      std::vector<std::byte> bytes(4 * (batch_size + 1), std::byte{0x11});
      for (size_t at = 0; at < batch_size; ++at) store_big<4>(&bytes[4 * at], 7 << 24 | number++);
      port.send({{}, {}, 4, bytes});
    }
    for (; scheduler_.next_deadline() != never; scheduler_.run_timers())
      now_ = scheduler_.next_deadline();
  }

  std::vector<Arrival> arrivals;
  core::Counters counters;

 private:
  void send(const roce::Batch& batch) override {
    for (size_t index = 0; index < batch.size(); ++index) {
      if (raw(batch[index][0]) != 7) continue;
      arrivals.push_back({load_big<3>(&batch[index][1]), now_ - Time{}, batch.marked,
                          batch.damaged_bit.has_value()});
    }
  }
  size_t window_bytes() const override { return 0; }

  Plan plan_;
  Time now_{};
  base::Scheduler scheduler_{[this] { return now_; }};
};

TEST(LossyPort, EachFaultComesAsOftenAsPlanned) {
  const auto share = [](const char* text, auto is_hit) {
    return static_cast<double>(std::ranges::count_if(LossyRun(text, 1).arrivals, is_hit)) / 10'000;
  };
  const auto any = [](const Arrival&) { return true; };
  EXPECT_NEAR(share("loss=10%", any), 0.9, 0.01);
  EXPECT_NEAR(share("duplicate=10%", any), 1.1, 0.01);
  EXPECT_NEAR(share("reorder=10%", [](const Arrival& each) { return each.delay > 0ns; }), 0.1,
              0.01);
  EXPECT_NEAR(share("ecn=10%", &Arrival::marked), 0.1, 0.01);
  EXPECT_NEAR(share("corrupt=10%", &Arrival::damaged), 0.1, 0.01);
  EXPECT_EQ(share("delay=2ms", [](const Arrival& each) { return each.delay == 2ms; }), 1);
}

TEST(LossyPort, DropLosesOnlyTheNthPacketOfItsOpcode) {
  const LossyRun run("drop=rc_write_middle@15", 1);
  EXPECT_EQ(std::tuple(run.arrivals.size(), run.arrivals[13].number, run.arrivals[14].number),
            std::tuple(9999, 13, 15));
}

TEST(LossyPort, ASeedRepeatsItsFaultsWhateverComesBetweenThePackets) {
  constexpr const char* plan = "loss=5%,reorder=5%,duplicate=5%,corrupt=5%,ecn=5%";
  EXPECT_EQ(LossyRun(plan, 7, 10).arrivals, LossyRun(plan, 7, 4).arrivals);
  EXPECT_NE(LossyRun(plan, 7).arrivals, LossyRun(plan, 8).arrivals);
}

TEST(LossyPort, NoCorruptionGetsPastTheIcrc) {
  const protocol::Flow flow{Address::loopback(Family::ipv4), Address::loopback(Family::ipv4)};
  std::vector<std::byte> packet(300);
  for (uint32_t bit = 0; bit < 8 * packet.size(); ++bit) {
    protocol::write_icrc(flow, 3, packet);
    protocol::flip_bit(flow, bit, packet);
    ASSERT_FALSE(protocol::check_icrc(flow, 3, packet)) << bit;
  }
}

}  // namespace
}  // namespace urnic::faults
