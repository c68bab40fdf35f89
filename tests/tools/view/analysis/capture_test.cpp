#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "tools/view/analysis/findings.hpp"
#include "tools/view/capture_builder.hpp"
#include "tools/view/output/selection.hpp"

namespace urnic::test {
namespace {

using view::Recording;
using view::Status;
using view::Step;
using view::Work;

constexpr uint32_t mtu = 256;
constexpr uint8_t sequence_nak = 0x60;

// Each kind with its text, such as "loss: 1 packet lost".
std::string findings_in(const Recording& recording) {
  std::string all;
  for (const view::Op& op : recording.ops) {
    for (const view::Finding& finding : view::findings_of(recording, op)) {
      all.append(finding.kind)
          .append(": ")
          .append(finding.text)
          .append(finding.inferred ? " (inferred)\n" : "\n");
    }
  }
  return all;
}

TEST(Captures, ANakShowsALossBeyondTheCapturePoint) {
  Capture capture;
  capture.add({send_first, 1, mtu}).add({send_middle, 2, mtu}).add({send_last, 3, 9});
  capture.add({acknowledge, 2, 0, 0, sequence_nak});
  const Recording recording =
      capture.add({send_middle, 2, mtu}).add({send_last, 3, 9}).add({acknowledge, 3}).recording();
  EXPECT_EQ(findings_in(recording),
            "loss: 1 packet lost: SEND MIDDLE PSN 2 (inferred)\n"
            "NAK: 1 negative acknowledgement from the responder: NAK (sequence error) PSN 2\n"
            "retransmission: 2 packets sent again: SEND MIDDLE PSN 2, SEND LAST PSN 3\n");
  EXPECT_EQ(recording.ops[0].steps[2].discard, trace::Discard::out_of_sequence);
  EXPECT_EQ(recording.ops[0].steps[5].discard, trace::Discard::none);
}

TEST(Captures, APacketThatOnlyTheCaptureMissedIsNoLoss) {
  const Recording recording =
      Capture().add({send_first, 1, mtu}).add({send_last, 3, 9}).add({acknowledge, 3}).recording();
  EXPECT_EQ(findings_in(recording),
            "gap: 1 packet missed by the capture, but delivered: SEND MIDDLE PSN 2 (inferred)\n");
  EXPECT_EQ(recording.ops[0].length, 2 * mtu + 9);
}

TEST(Captures, AGapOnAnUnreliableConnectionMayBeTheSniffers) {
  const Recording recording =
      Capture().add({uc_send_first, 1, mtu}).add({uc_send_last, 3, 9}).recording();
  EXPECT_EQ(findings_in(recording),
            "gap: 1 packet not in the capture, which does not show whether the network or the "
            "sniffer dropped it: SEND MIDDLE PSN 2 (inferred)\n");
}

TEST(Captures, CongestionAndBadIcrcsArePointedOut) {
  Capture capture;
  capture.add_batch({{send_only, 1, 8}}, {.congested = true}).add({cnp, 0}).add({acknowledge, 1});
  capture.add_batch({{send_only, 2, 8}}, {.bad_icrc = true});
  capture.add_batch({{send_only, 2, 8}}, {.may_fragment = true}).add({acknowledge, 2});
  const Recording recording = capture.recording();
  EXPECT_EQ(findings_in(recording),
            "ECN: 1 packet marked as having met congestion\n"
            "CNP: 1 congestion notification from the responder\n"
            "bad ICRC: 1 packet with a wrong ICRC: SEND ONLY PSN 2\n"
            "retransmission: 1 packet sent again: SEND ONLY PSN 2\n");
  EXPECT_EQ(recording.ops[1].steps[1].discard, trace::Discard::none);
}

TEST(Captures, OneAckEndsAllBeforeIt) {
  const Recording recording = Capture()
                                  .add({send_only, 1})
                                  .add({send_only, 2})
                                  .add({send_only, 3})
                                  .add({acknowledge, 2})
                                  .recording();
  EXPECT_TRUE(recording.ops[0].steps.back().has(Step::shared));
  EXPECT_EQ(recording.ops[0].status, Status::ok);
  EXPECT_EQ(recording.ops[1].status, Status::ok);
  EXPECT_EQ(recording.ops[2].status, Status::unfinished);
}

TEST(Captures, ConnectionsWithTheSamePsnsArePairedRightly) {
  constexpr uint32_t connections = 40;
  Capture capture;
  // Each sends another number of messages, and the answers come in the opposite order.
  for (uint32_t psn = 0; psn < connections; ++psn) {
    for (uint32_t connection = psn; connection < connections; ++connection) {
      capture.add({.code = send_only, .psn = psn, .connection = connection});
    }
    for (uint32_t connection = connections; connection-- > psn;) {
      capture.add({.code = acknowledge, .psn = psn, .connection = connection});
    }
  }
  const Recording recording = capture.recording();
  ASSERT_EQ(recording.connections.size(), connections);
  for (const view::Connection& connection : recording.connections) {
    EXPECT_EQ(raw(*connection.requester.qp) + 0x100, raw(*connection.responder.qp));
  }
}

TEST(Captures, ThousandsOfConnectionsThatSendAtOnceArePairedInOrder) {
  constexpr uint32_t connections = 3000;
  Capture capture;
  for (const Code code : {send_only, send_only, acknowledge}) {
    for (uint32_t connection = 0; connection < connections; ++connection) {
      capture.add({.code = code, .psn = 5, .connection = connection});
    }
  }
  const Recording recording = capture.recording();
  ASSERT_EQ(recording.connections.size(), connections);
  EXPECT_TRUE(std::ranges::all_of(recording.connections, [](const view::Connection& connection) {
    return raw(*connection.requester.qp) + 0x100 == raw(*connection.responder.qp);
  }));
}

TEST(Captures, AQpThatStartsAnewIsAnotherConnection) {
  Capture capture;
  for (const uint32_t psn : {0x700000, 0x100000})
    capture.add({send_only, psn}).add({acknowledge, psn});
  const Recording recording = capture.recording();
  EXPECT_EQ(recording.connections.size(), 2);
  EXPECT_EQ(findings_in(recording), "");
}

TEST(Captures, DatagramsNeedNoPsns) {
  EXPECT_EQ(Capture()
                .add({ud_send, 0, 8})
                .add({ud_send, 0, 8})
                .add({ud_send, 9, 8})
                .recording()
                .ops.size(),
            3);
}

TEST(Captures, ResponsesAloneShowTheirRead) {
  const Recording recording =
      Capture().add({response_middle, 7, mtu}).add({response_last, 8, 5}).recording();
  ASSERT_EQ(recording.ops.size(), 1);
  EXPECT_EQ(recording.ops[0].work, Work::read);
  EXPECT_EQ(recording.ops[0].length, mtu + 5);
  EXPECT_TRUE(recording.ops[0].partial);
}

TEST(Captures, BatchesOfEveryKindAreSplit) {
  Capture capture;
  capture.add_batch({{send_only, 1, 96}, {send_only, 2, 96}, {send_only, 3, 7}}, {});
  capture.add_batch({{write_only, 4, 30, 30}, {write_only, 5, 30, 30}}, {});
  capture.add_batch({{write_first, 6, mtu, 4 * mtu}, {write_middle, 7, mtu}}, {});
  capture.add_batch({{write_middle, 8, mtu}, {write_last, 9, mtu}, {send_only, 10, 1}}, {});
  capture.add({send_only, 11, 240});
  const Recording recording =
      capture.add_batch({{acknowledge, 5}, {acknowledge, 11}}, {}).recording();
  std::vector<uint32_t> lengths;
  for (const view::Op& op : recording.ops)
    lengths.push_back(op.status == Status::ok ? op.length : 0);
  EXPECT_EQ(lengths, (std::vector<uint32_t>{96, 96, 7, 30, 30, 4 * mtu, 1, 240}));
  EXPECT_EQ(findings_in(recording), "");
}

TEST(Captures, ABatchBeyondTheSnapLengthIsNoLoss) {
  Capture capture;
  capture.snap_length = 96;
  capture.add({write_first, 1, mtu, 5 * mtu});
  capture.add_batch({{write_middle, 2, mtu}, {write_middle, 3, mtu}, {write_middle, 4, mtu}}, {});
  const Recording recording = capture.add({write_last, 5, mtu}).add({acknowledge, 5}).recording();
  ASSERT_EQ(recording.ops.size(), 1);
  EXPECT_EQ(view::packets_seen(recording.ops[0]), 4);
  EXPECT_EQ(findings_in(recording), "");
}

// Go-back-N over a link that loses packets before or behind the capture point.
class LossyConnection {
 public:
  explicit LossyConnection(uint32_t seed) : dice_(seed), first_psn_(mask_24_bits - roll(40)) {
    for (int count = 0; count < 20; ++count)
      add_message(roll(2) == 0 ? Work::send : Work::write, roll(5 * mtu));
    for (uint32_t expected = 0; expected < packets_.size();) expected = send_round(expected);
    capture.add({acknowledge, packets_.back().psn});
  }

  Capture capture;
  std::vector<std::pair<Work, uint32_t>> messages;
  uint32_t losses = 0;

 private:
  uint32_t roll(uint32_t sides) { return static_cast<uint32_t>(dice_() % sides); }

  void add_message(Work work, uint32_t length) {
    messages.emplace_back(work, length);
    for (uint32_t offset = 0; offset == 0 || offset < length; offset += mtu) {
      const Position position = position_of(offset == 0, offset + mtu >= length);
      const uint8_t code =
          protocol::request_opcode(Service::rc, {Operation{raw(work)}}, position).code;
      packets_.push_back({code, first_psn_ + static_cast<uint32_t>(packets_.size()),
                          std::min(mtu, length - offset), length});
    }
  }

  // Returns what the responder expects afterwards.
  uint32_t send_round(uint32_t from) {
    const auto count = static_cast<uint32_t>(packets_.size());
    const uint32_t lost = from + 1 + roll(30);
    const uint32_t end = std::min(lost + 2 + roll(6), count);
    const bool loses = lost + 1 < end;
    for (uint32_t index = from; index < end; ++index) {
      if (!loses || index != lost || roll(2) == 0) capture.add(packets_[index]);
    }
    if (!loses) return end;
    ++losses;
    capture.add({acknowledge, packets_[lost].psn, 0, 0, sequence_nak});
    return lost;
  }

  std::mt19937 dice_;
  uint32_t first_psn_;
  std::vector<PacketSpec> packets_;
};

TEST(Captures, SeededLossesChangeNoOperationAndAreAllFound) {
  for (uint32_t seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    const LossyConnection conversation(seed);
    std::vector<std::pair<Work, uint32_t>> found;
    uint32_t losses = 0;
    for (const view::Op& op : conversation.capture.recording().ops) {
      EXPECT_EQ(op.status, Status::ok);
      found.emplace_back(op.work, op.length);
      for (const Step& step : op.steps) losses += step.has(Step::lost) ? 1 : 0;
    }
    ASSERT_EQ(found, conversation.messages);
    ASSERT_EQ(losses, conversation.losses);
  }
}

TEST(PageSelection, ALongRecordingKeepsItsFailureItsEndsAndItsBytes) {
  constexpr uint32_t count = 30'000;
  Recording recording;
  recording.parties.emplace_back();
  recording.add({});
  for (uint32_t index = 0; index < count; ++index) {
    recording.ops.push_back(
        {.status = Status::ok, .length = 10, .start = index * 100, .end = index * 100 + 50});
  }
  recording.ops[17'777].status = Status::failed;
  const std::vector<size_t> chosen = view::select_ops(recording, {}).ops;
  EXPECT_LT(chosen.size(), count);
  for (const size_t index : {0U, 17'777U, count - 1})
    EXPECT_EQ(std::ranges::count(chosen, index), 1);
  double bytes = 0;
  for (const view::Plots::Bin& bin : view::plot(recording, {}).bins) bytes += bin.bytes;
  EXPECT_NEAR(bytes, 10 * (count - 1), 1);
}

}  // namespace
}  // namespace urnic::test
