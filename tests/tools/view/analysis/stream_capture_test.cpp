#include <gtest/gtest.h>

#include <algorithm>

#include "base/error.hpp"
#include "tools/view/stream_capture_builder.hpp"

namespace urnic::test {
namespace {

using protocol::Fpdu;
using protocol::MpaFrame;
using protocol::TerminateCause;
using enum protocol::Rdmap;

constexpr Key key{0x1234};
constexpr Key sink{0x77};
constexpr size_t first_fpdu = 4;  // An index into the segments.
constexpr std::string_view connected = "CM CONNECT  MPA request, MPA reply  ok\n";

Fpdu write_at(uint64_t address, bool is_last = true) { return {write, is_last, key, address}; }
Fpdu send_of(uint32_t msn) { return {.opcode = send, .msn = msn}; }
Fpdu read_of(uint32_t msn, uint32_t bytes) {
  return {.opcode = protocol::Rdmap::read_request,
          .msn = msn,
          .source_stag = key,
          .sink_stag = sink,
          .sink_offset = 0x1000,
          .read_bytes = bytes};
}
Fpdu response_at(uint64_t offset, bool is_last = true) {
  return {read_response, is_last, sink, 0x1000 + offset};
}

std::string after_connecting(const StreamCapture& capture) {
  std::string summary = capture.summary();
  const size_t place = summary.find(connected);
  return place == std::string::npos ? "no connection in " + summary
                                    : summary.erase(place, connected.size());
}

std::vector<std::string> sorted_ops(const std::string& summary) {
  std::vector<std::string> ops;
  std::istringstream lines(summary);
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with("- retransmission")) ops.push_back(line);
  }
  std::ranges::sort(ops);
  return ops;
}

StreamCapture one_of_each() {
  StreamCapture capture;
  capture.handshake({.peer_to_peer = true}, {.peer_to_peer = true}).send_from(active, write_at(0));
  capture.send_from(active, Fpdu{.opcode = send, .is_last = false, .msn = 1}, 300);
  capture.send_from(active, Fpdu{.opcode = send, .offset = 300, .msn = 1}, 5);
  capture.send_from(passive, Fpdu{.opcode = send_solicited_invalidate, .stag = key, .msn = 1}, 7);
  capture.send_from(active, write_at(0x100, false), 256).send_from(active, write_at(0x200), 2);
  capture.send_from(active, write_at(0x100), 9)
      .send_from(active, Fpdu{.opcode = immediate, .msn = 2});
  capture.send_from(active, Fpdu{.opcode = immediate_solicited, .msn = 3});
  capture.send_from(active, read_of(1, 500));
  capture.send_from(active,
                    Fpdu{.opcode = atomic_request, .msn = 2, .atomic_kind = 2, .request_id = 9});
  capture.send_from(passive, response_at(0, false), 400).send_from(passive, write_at(0x500), 3);
  capture.send_from(passive, response_at(400), 100);
  capture.send_from(passive, Fpdu{.opcode = atomic_response, .msn = 1, .request_id = 9});
  capture.close(active).close(passive);
  return capture;
}

TEST(StreamCaptures, EveryOperationIsRebuilt) {
  EXPECT_EQ(one_of_each().summary(),
            "CM CONNECT  MPA request, MPA reply, empty Write  ok\n"
            "iWARP SEND  305 B  MSN 1, 2 FPDUs  ok\n"
            "iWARP SEND with invalidate  7 B, solicited  MSN 1, 1 FPDU  ok\n"
            "iWARP WRITE  258 B  2 FPDUs  ok\n"
            "iWARP WRITE with immediate  9 B  MSN 2, 2 FPDUs  ok\n"
            "iWARP WRITE with immediate  0 B, solicited  MSN 3, 1 FPDU  ok\n"
            "iWARP READ  500 B  MSN 1, 3 FPDUs  ok\n"
            "iWARP COMPARE SWAP  8 B  MSN 2, 2 FPDUs  ok\n"
            "iWARP WRITE  3 B  1 FPDU  ok\n"
            "CM DISCONNECT  FIN, FIN  ok\n");
}

TEST(StreamCaptures, CutsOverlapsAndDisorderChangeNothing) {
  const std::vector<std::string> expected = sorted_ops(one_of_each().summary());
  for (uint32_t seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    StreamCapture capture = one_of_each();
    StreamCapture again = one_of_each();
    capture.recut(random, 1 + seed * seed / 40);
    again.recut(random, 100);
    std::ranges::copy_if(again.segments, std::back_inserter(capture.segments),
                         [&](const auto& segment) { return segment.flags == 0 && random() % 2; });
    if (seed % 2 == 1) std::shuffle(capture.segments.begin() + 2, capture.segments.end(), random);
    EXPECT_EQ(sorted_ops(capture.summary()), expected) << seed;
  }
}

TEST(StreamCaptures, WhatTcpSentAgainIsAFinding) {
  StreamCapture capture;
  capture.handshake().send_from(active, send_of(1), 8).send_from(active, send_of(2), 8);
  capture.send_from(active, send_of(3), 8).segments.push_back(capture.segments[first_fpdu + 1]);
  EXPECT_EQ(after_connecting(capture),
            "iWARP SEND  8 B  MSN 1, 1 FPDU  ok\n"
            "iWARP SEND  8 B  MSN 2, 1 FPDU  ok\n"
            "- retransmission  1 FPDU sent again by TCP, whole or in part: Send MSN 2\n"
            "iWARP SEND  8 B  MSN 3, 1 FPDU  ok\n");
}

TEST(StreamCaptures, CrcsAreCheckedIfEitherFrameAsks) {
  for (const bool by_request : {false, true}) {
    for (const bool by_reply : {false, true}) {
      StreamCapture capture;
      capture.handshake({.wants_crcs = by_request}, {.wants_crcs = by_reply});
      capture.send_from(passive, send_of(1), 8).segments.back().bytes[22] ^= std::byte{1};
      EXPECT_EQ(capture.summary().ends_with("- bad CRC  1 FPDU with a wrong CRC: Send MSN 1\n"),
                by_request || by_reply);
    }
  }
}

TEST(StreamCaptures, ATerminateFailsWhatItQuotesAndNothingBehindThatCounts) {
  StreamCapture capture;
  capture.handshake().send_from(active, send_of(1), 8).send_from(active, send_of(2), 8);
  capture.send_from(active, write_at(0), 8).send_from(passive, read_of(1, 8));
  capture.terminate(passive, TerminateCause::too_long, first_fpdu + 1).reset(passive);
  EXPECT_EQ(after_connecting(capture),
            "iWARP SEND  8 B  MSN 1, 1 FPDU  ok\n"
            "iWARP SEND  8 B  MSN 2, 2 FPDUs  failed\n"
            "- failure  Terminate 0x1205: the message is longer than the receive buffer\n"
            "iWARP WRITE  8 B  1 FPDU  flushed\n"
            "- unread  1 FPDU not carried out, since the connection had ended: Write\n"
            "iWARP READ  8 B  MSN 1, 1 FPDU  flushed\n"
            "CM DISCONNECT  RST  ok\n");
}

TEST(StreamCaptures, AmongIdenticalWritesTheRefusedOneIsInferred) {
  StreamCapture capture;
  capture.handshake().send_from(active, write_at(0), 8).send_from(active, write_at(0), 8);
  capture.terminate(passive, TerminateCause::stag_invalid, first_fpdu);
  EXPECT_TRUE(after_connecting(capture).starts_with(
      "iWARP WRITE  8 B  2 FPDUs  failed\n"
      "- failure  Terminate 0x1100: the STag (rkey) is not valid (inferred)\n"));
}

TEST(StreamCaptures, SoftIwarpsReversedTerminateIsUnderstood) {
  StreamCapture capture;
  capture.handshake().send_from(
      active, Fpdu{.opcode = terminate, .cause = TerminateCause{0x2102}, .quotes = 0x0300});
  EXPECT_NE(capture.summary().find("Terminate 0x1202: no receive was posted"), std::string::npos);
}

TEST(StreamCaptures, ARequesterCanRefuseAResponse) {
  StreamCapture capture;
  capture.handshake().send_from(active, read_of(1, 8)).send_from(passive, response_at(0), 8);
  capture.terminate(active, TerminateCause::stag_invalid, first_fpdu + 1);
  EXPECT_TRUE(after_connecting(capture).starts_with("iWARP READ  8 B  MSN 1, 3 FPDUs  failed\n"));
}

TEST(StreamCaptures, ATerminateWithoutAQuoteAndAResetFailTheConnection) {
  StreamCapture capture;
  capture.handshake().send_from(active, Fpdu{.opcode = terminate, .msn = 1}).close(active);
  EXPECT_EQ(after_connecting(capture),
            "CM DISCONNECT  Terminate, FIN  failed\n"
            "- failure  Terminate 0x0000: the peer had an error of its own\n");
  EXPECT_EQ(after_connecting(StreamCapture().handshake().reset(active)),
            "CM DISCONNECT  RST  failed\n- failure  the TCP connection was reset\n");
  EXPECT_EQ(StreamCapture().send_from(active, MpaFrame{}).reset(passive).summary(),
            "CM CONNECT  MPA request, RST  failed\n"
            "- failure  the TCP connection ended before an MPA reply came\n");
}

TEST(StreamCaptures, AnEmptyReadCanBeTheReadyToReceiveMessage) {
  StreamCapture capture;
  capture.handshake({.peer_to_peer = true}, {.peer_to_peer = true});
  capture.send_from(active, read_of(1, 0)).send_from(passive, response_at(0));
  EXPECT_EQ(capture.summary(),
            "CM CONNECT  MPA request, MPA reply, empty Read Request, empty Read Response  ok\n");
}

TEST(StreamCaptures, ARefusedReadyMessageFailsTheHandshake) {
  StreamCapture capture;
  capture.handshake({.peer_to_peer = true}, {.peer_to_peer = true})
      .send_from(active, write_at(0), 0);
  capture.terminate(passive, TerminateCause::no_matching_rtr, first_fpdu);
  EXPECT_TRUE(capture.summary().starts_with(
      "CM CONNECT  MPA request, MPA reply, empty Write, Terminate  failed\n"));
}

TEST(StreamCaptures, AGapInAMessageKeepsItsLength) {
  StreamCapture capture;
  capture.handshake()
      .send_from(active, write_at(0, false), 100)
      .send_from(active, write_at(100, false), 100);
  capture.send_from(active, write_at(200), 100).send_from(active, send_of(1), 8);
  capture.segments.erase(capture.segments.begin() + first_fpdu + 1);
  EXPECT_EQ(after_connecting(capture),
            "note  120 bytes of iWARP streams in segments that were not captured\n"
            "note  120 bytes of iWARP streams left out, since no FPDU's headers could be read "
            "there: operations may be missing\n"
            "iWARP WRITE  300 B  2 FPDUs  ok\n"
            "- gap  1 FPDU behind bytes that could not be read: Write\n"
            "iWARP SEND  8 B  MSN 1, 1 FPDU  ok\n");
}

TEST(StreamCaptures, AResponseWhoseEndIsMissingDoesNotTakeTheNext) {
  StreamCapture capture;
  capture.handshake().send_from(active, read_of(1, 16)).send_from(active, read_of(2, 16));
  for (int count = 0; count < 2; ++count)
    capture.send_from(passive, response_at(0, false), 8).send_from(passive, response_at(8), 8);
  capture.segments.erase(capture.segments.begin() + first_fpdu + 3);
  EXPECT_NE(
      capture.summary().find("MSN 1, 2 FPDUs  unfinished\niWARP READ  16 B  MSN 2, 3 FPDUs  ok"),
      std::string::npos);
}

StreamCapture many_sends(uint32_t count, size_t bytes) {
  StreamCapture capture;
  capture.handshake();
  for (uint32_t msn = 1; msn <= count; ++msn) capture.send_from(active, send_of(msn), bytes);
  return capture;
}

TEST(StreamCaptures, AStreamIsFoundAgainAtAnyByte) {
  for (uint32_t seed = 0; seed < 100; ++seed) {
    std::mt19937 random(seed);
    StreamCapture capture = many_sends(30, 200);
    capture.recut(random, 100);
    const auto place = capture.segments.begin() + 30 + seed % 50;
    const bool starts_late = seed % 2 == 0;
    capture.segments.erase(starts_late ? capture.segments.begin() : place, place + 1);
    const uint32_t resumed = (starts_late ? capture.segments.front() : *place).sequence;
    // Each FPDU has 224 bytes, and the first follows a SYN and a frame of 24.
    const uint64_t next_msn = 1 + divide_up(resumed - (0xffffff00 + 25), 224);

    const view::Recording recording = capture.recording();
    std::vector<uint64_t> msns;
    for (const view::Op& op : recording.ops) {
      if (op.first_psn >= next_msn && op.length == 200) msns.push_back(op.first_psn);
    }
    EXPECT_EQ(msns.size(), 31 - next_msn) << seed;
    EXPECT_LE(recording.ops.size(), starts_late ? msns.size() : 31) << seed;
    EXPECT_NE(summary_of(recording).find(starts_late ? "without a captured MPA handshake"
                                                     : "not captured"),
              std::string::npos);
  }
}

TEST(StreamCaptures, AGapThatNeverClosesDoesNotHoldAllBehindIt) {
  constexpr uint32_t count = 1200;
  StreamCapture capture = many_sends(count, 60000);
  // By the time that it comes, the viewer has stopped waiting.
  std::rotate(capture.segments.begin() + first_fpdu, capture.segments.begin() + first_fpdu + 1,
              capture.segments.end());
  const view::Recording recording = capture.recording();
  EXPECT_EQ(recording.ops.size(), count);
  EXPECT_EQ(recording.notes.at(0),
            "60024 bytes of iWARP streams in segments that were not captured");
}

TEST(StreamCaptures, ASnapLengthHidesOnlyCrcsAndWhatSharesASegment) {
  StreamCapture capture = one_of_each();
  capture.snap_length = 40 + 72;
  EXPECT_EQ(capture.summary(), "note  5 FPDUs not captured whole, whose CRCs cannot be checked\n" +
                                   one_of_each().summary());

  ByteVector both = bytes_of_fpdu(send_of(1), 100);
  const ByteVector second = bytes_of_fpdu(send_of(2), 100);
  both.insert(both.end(), second.begin(), second.end());
  capture = StreamCapture().handshake().send_from(active, both).send_from(active, send_of(3), 100);
  capture.snap_length = 100;
  EXPECT_NE(capture.summary().find("note  124 bytes of iWARP streams left out"), std::string::npos);
  EXPECT_TRUE(capture.summary().ends_with(
      "iWARP SEND  100 B  MSN 1, 1 FPDU  ok\niWARP SEND  100 B  MSN 3, 1 FPDU  ok\n"
      "- gap  1 FPDU behind bytes that could not be read: Send MSN 3\n"));
}

TEST(StreamCaptures, MarkersAndJunkAreNamed) {
  StreamCapture marked;
  marked.handshake({}, {.wants_markers = true})
      .send_from(active, send_of(1))
      .send_from(passive, send_of(1), 4);
  EXPECT_EQ(after_connecting(marked),
            "note  1 iWARP connection with MPA markers, which urnic cannot read: the FPDUs that "
            "have them are left out\niWARP SEND  4 B  MSN 1, 1 FPDU  ok\n");
  const std::string summary = many_sends(1, 8)
                                  .send_from(active, ByteVector(9, std::byte{0xff}))
                                  .send_from(active, send_of(2))
                                  .summary();
  EXPECT_TRUE(summary.starts_with("note  1 FPDU with headers that make no sense\nnote  9 bytes"));
  EXPECT_NE(summary.find("MSN 2"), std::string::npos);
}

TEST(StreamCaptures, PortsCanBeUsedAgainAmongOtherTraffic) {
  StreamCapture capture = one_of_each();
  std::mt19937 random(1);
  for (uint16_t port = 1; port <= 2000; ++port) {
    ByteVector noise(100);
    std::ranges::generate(noise, [&] { return static_cast<std::byte>(random()); });
    capture.segments.insert(capture.segments.begin() + 2, {active, 5, 0, noise, port});
  }
  const StreamCapture again = one_of_each();
  capture.segments.insert(capture.segments.end(), again.segments.begin(), again.segments.end());
  EXPECT_TRUE(
      capture.summary().ends_with("of other traffic\n" + again.summary() + again.summary()));
  EXPECT_THROW(StreamCapture().send_from(active, ByteVector(100)).recording(), base::Error);
}

}  // namespace
}  // namespace urnic::test
