#include "adapter/diagnostics/trace/trace.hpp"

#include <gtest/gtest.h>

#include <random>

#include "base/error.hpp"
#include "tools/view/capture_builder.hpp"
#include "tools/view/output/writers.hpp"

namespace urnic::test {
namespace {

using view::Recording;
using view::Status;
using view::Step;

constexpr Qpn requester{0x100};
constexpr Qpn responder{0x200};

// Writes the records of an adapter that has both ends of a connection.
class Traces : public testing::Test {
 protected:
  Traces() {
    base::Settings settings;
    settings.trace = file.path();
    settings.trace_limit_bytes = 1 << 20;
    settings.quiet = true;
    trace::start(settings, here, {}, [](void* to, const void* from, size_t size) {
      return std::memcpy(to, from, size) != nullptr;
    });
    for (const auto& [qp, peer] :
         {std::pair(requester, responder), std::pair(responder, requester)}) {
      trace::qp_state(qp, IBV_QPS_RTR, Service::rc, {here, Path::Reach::this_host}, peer, 256);
    }
  }
  ~Traces() override { trace::forget(); }

  void post(uint32_t position) const {
    trace::posted(requester, raw(Operation::send),
                  {.wr_id = position,
                   .position = position,
                   .length = 8,
                   .flags = trace::PostedBody::signalled});
    trace::fetched(requester, position);
  }
  void send(const PacketSpec& spec) const { trace::packet_sent(here, packet_of(spec)); }
  void arrive(const PacketSpec& spec) const { trace::packet_received(here, packet_of(spec)); }
  void serve(const PacketSpec& spec) const {
    arrive(spec);
    trace::accessed(responder, Operation::send, spec.payload_bytes);
  }

  void acknowledge_and_complete(uint32_t position) const {
    send({acknowledge, position});
    arrive({acknowledge, position});
    trace::completed(requester, position, 0);
    trace::polled(requester, position, false);
  }

  ScratchFile file;
  Address here = Address::loopback(Family::ipv4);
};

TEST_F(Traces, OfTwoCopiesWithOneArrivalTheFirstWasLost) {
  post(0);
  send({send_only, 0, 8});
  trace::timer(requester, trace::Timer::timeout);
  send({send_only, 0, 8});
  serve({send_only, 0, 8});
  acknowledge_and_complete(0);
  const std::vector<Step> steps = load_recording(file).ops.at(0).steps;
  ASSERT_EQ(steps.size(), 4);
  EXPECT_EQ(steps[0].flags, Step::lost);
  EXPECT_EQ(steps[2].flags, Step::resent | Step::checked);
}

TEST_F(Traces, ALateCopyIsADuplicateAndNoLoss) {
  post(0);
  for (int copy = 0; copy < 2; ++copy) send({send_only, 0, 8});
  serve({send_only, 0, 8});
  arrive({send_only, 0, 8});
  trace::discarded(trace::Discard::duplicate);
  acknowledge_and_complete(0);
  const std::vector<Step> steps = load_recording(file).ops.at(0).steps;
  ASSERT_EQ(steps.size(), 3);
  EXPECT_EQ(steps[0].flags, Step::checked);
  EXPECT_EQ(steps[1].discard, trace::Discard::duplicate);
}

TEST_F(Traces, AnArrivalThatLedToNoAccessWasDropped) {
  post(0);
  send({send_only, 0, 8});
  arrive({send_only, 0, 8});
  EXPECT_EQ(load_recording(file).ops.at(0).steps.at(0).discard, trace::Discard::no_qp);
}

TEST_F(Traces, BeyondTheLimitFailuresAndExplanationsAreStillKept) {
  uint32_t position = 0;
  for (; position < 20'000; ++position) {
    post(position);
    trace::completed(requester, position, 0);
  }
  post(position);
  trace::completed(requester, position, raw(core::Failure::retries_exceeded));
  trace::explanation("the peer\n  has gone\x1b[2J", requester);
  EXPECT_LE(file.read().size(), 1 << 20);
  const std::string text = text_of(load_recording(file));
  EXPECT_TRUE(text.starts_with("note  the trace was at its size limit"));
  EXPECT_NE(text.find("/0x100  IBV_WC_RETRY_EXC_ERR: the peer never answered\n"), text.npos);
  EXPECT_TRUE(text.ends_with("/0x100  the peer; has gone\\x1b[2J\n"));
}

TEST_F(Traces, RecordsOfLaterKindsAndLongerBodiesAreSkipped) {
  post(0);
  trace::note(trace::Kind{200}, 0, requester, std::array<uint8_t, 13>{1, 2, 3});
  trace::note(trace::Kind::completed, 0, requester, std::array<uint32_t, 9>{});
  EXPECT_EQ(load_recording(file).ops.at(0).status, Status::ok);
}

// Returns how many of the damaged files could be read. The others must be refused.
int survive_damage(const std::string& intact, size_t start, size_t end) {
  int readable = 0;
  const ScratchFile file;
  for (uint32_t seed = 0; seed < 400; ++seed) {
    std::mt19937 dice(seed);
    std::string bytes = intact.substr(0, seed % 8 == 0 ? start + dice() % (end - start) : end);
    for (uint32_t count = 0; count <= seed % 12; ++count) {
      bytes[(start + dice() % (end - start)) % bytes.size()] =
          static_cast<char>(dice() >> dice() % 32);
    }
    file.write(bytes);
    try {
      const Recording recording = load_recording(file);
      view::OutputFile nowhere("/dev/null");
      view::write_text(recording, {}, nowhere);
      view::write_perfetto(recording, {}, nowhere);
      view::write_page(recording, {}, "", {}, nowhere);
      ++readable;
    } catch (const base::Error& error) {
      EXPECT_TRUE(std::string_view(error.what()).starts_with(file.path()));
    }
  }
  return readable;
}

TEST_F(Traces, SeededDamageIsSurvived) {
  trace::cm_sent(here, {.kind = protocol::CmMessage::Kind::req, .local_id = 1});
  trace::cm_received(here, {.kind = protocol::CmMessage::Kind::rej, .remote_id = 1});
  for (uint32_t position = 0; position < 4; ++position) {
    post(position);
    send({send_only, position, 8});
    trace::fault("delay", here, packet_of({send_only, position, 8}));
    arrive({send_only, position, 8});
    trace::piece_sent(requester, position, position, 8, false);
    trace::piece_taken(responder, position);
    trace::accessed(responder, Operation::send, 8);
    trace::receive_posted(responder, position);
    trace::receive_completed(responder, position, 0);
    trace::polled(responder, position, true);
    trace::timer(requester, trace::Timer::rnr_wait, 1ms);
    acknowledge_and_complete(position);
  }
  const std::string bytes = file.read();
  EXPECT_GT(survive_damage(bytes, trace::file_header_bytes, bytes.find_last_not_of('\0') + 16),
            300);
}

TEST(Captures, SeededDamageIsSurvived) {
  Capture capture;
  capture.snap_length = 80;
  capture.add({write_first, 1, 256, 600})
      .add_batch({{write_middle, 2, 256}, {write_last, 3, 88}}, {});
  capture.add({read_request, 4, 0, 600}).add({response_first, 4, 256}).add({response_last, 6, 88});
  capture.add_batch({{send_only, 7, 4}, {send_only, 8, 4}}, {}).add({acknowledge, 7, 0, 0, 0x22});
  capture.add({cnp, 0}).add({ud_send, 0, 4}).add({acknowledge, 8, 0, 0, 0x62});
  EXPECT_GT(survive_damage(capture.bytes(), 0, capture.bytes().size()), 200);
}

}  // namespace
}  // namespace urnic::test
