#include <gtest/gtest.h>

#include "base/error.hpp"
#include "tools/view/stream_capture_builder.hpp"

namespace urnic::test {
namespace {

using protocol::Fpdu;
using protocol::Rdmap;
using trace::Kind;
using trace::StreamStep;
using view::Recording;
using view::Step;

constexpr Fpdu first_send{.opcode = Rdmap::send, .msn = 1};
constexpr Fpdu whole_write{Rdmap::write, true, Key{5}, 0x100};

// Two processes on two hosts, whose records are written as docs/trace-format.md says.
class StreamTraces : public testing::Test {
 protected:
  StreamTraces() {
    for (const Host host : {active, passive}) {
      const trace::ProcessBody process{host, host, {address_of(host)}, host};
      record(host, Kind::process, raw(Transport::iwarp), process);
      record(host, Kind::qp_state, IBV_QPS_RTR, trace::QpBody{address_of(other(host))});
    }
  }

  static Host other(Host host) { return host == active ? passive : active; }
  static Address address_of(Host host) {
    const std::array<uint8_t, 4> bytes{10, 0, 0, static_cast<uint8_t>(1 + host)};
    return Address::from_ipv4(&bytes);
  }

  template <typename Body>
  void record(Host host, Kind kind, uint8_t detail, const Body& body, ConstBytes more = {}) {
    const auto bytes =
        static_cast<uint16_t>(sizeof(trace::RecordHeader) + sizeof body + more.size());
    const trace::RecordHeader header{kind, detail, bytes, Qpn{0x100U + host},
                                     (now_ += 1000) + clock_errors[host]};
    for (const ConstBytes part : {bytes_of(header), bytes_of(body), more})
      chunks_[host].append(reinterpret_cast<const char*>(part.data()), part.size());
    chunks_[host].resize(round_up(chunks_[host].size(), 8));
  }

  void record_control(Host host, Kind kind, StreamStep step, bool peer_to_peer = false) {
    constexpr std::array<uint16_t, 2> ports{50000, 7471};
    record(host, kind, raw(step),
           trace::StreamBody{address_of(other(host)), ports[host], ports[other(host)], 1, 1, 2,
                             peer_to_peer});
  }
  void exchange(Host from, StreamStep step, bool peer_to_peer = false) {
    record_control(from, Kind::stream_sent, step, peer_to_peer);
    record_control(other(from), Kind::stream_received, step, peer_to_peer);
  }
  void connect(bool peer_to_peer = false) {
    exchange(active, StreamStep::request, peer_to_peer);
    exchange(passive, StreamStep::reply, peer_to_peer);
  }

  void post(Operation operation, uint32_t length, Tag tag = Tag::none) {
    record(active, Kind::posted, raw(operation),
           trace::PostedBody{.position = posted_, .length = length, .tag_kind = tag});
    record(active, Kind::fetched, 0, trace::ProgressBody{posted_++});
  }
  void complete() { record(active, Kind::completed, 0, trace::ProgressBody{completed_++}); }

  void record_fpdu(Host host, Kind kind, const Fpdu& fpdu, size_t payload_bytes) {
    const ByteVector bytes = bytes_of_fpdu(fpdu, payload_bytes);
    record(host, kind, 0,
           trace::PacketBody{address_of(other(host)), static_cast<uint32_t>(bytes.size())},
           ConstBytes(bytes).first(fpdu.row().header_bytes() + fpdu.payload.size()));
  }
  void send(const Fpdu& fpdu, size_t bytes, Host from = active) {
    record_fpdu(from, Kind::fpdu_sent, fpdu, bytes);
  }
  void arrive(const Fpdu& fpdu, size_t bytes, Host at = passive) {
    record_fpdu(at, Kind::fpdu_received, fpdu, bytes);
  }
  void deliver(const Fpdu& fpdu, size_t bytes, Host from = active) {
    send(fpdu, bytes, from);
    arrive(fpdu, bytes, other(from));
  }

  Recording recording(const std::vector<Host>& traced = {active, passive}) const {
    const trace::FileHeader header;
    std::string bytes(reinterpret_cast<const char*>(&header), sizeof header);
    for (const Host host : traced) {
      bytes.resize(round_up(bytes.size(), trace::chunk_bytes));
      bytes.append(sizeof(trace::ChunkHeader), static_cast<char>(1 + host)).append(chunks_[host]);
    }
    bytes.resize(round_up(bytes.size(), trace::chunk_bytes));
    const ScratchFile file;
    file.write(bytes);
    return load_recording(file);
  }

  std::array<int64_t, 2> clock_errors{};

 private:
  std::array<std::string, 2> chunks_;
  int64_t now_ = 1'000'000'000;
  uint32_t posted_ = 0;
  uint32_t completed_ = 0;
};

TEST_F(StreamTraces, ASendCompletesBeforeItArrives) {
  connect();
  record(passive, Kind::receive_posted, 0, trace::WorkBody{7});
  post(Operation::send, 8);
  send(first_send, 8);
  complete();
  arrive(first_send, 8);
  record(passive, Kind::receive_completed, 0, trace::WorkBody{7});
  const Recording both = recording();
  const view::Op& op = both.ops.at(1);
  ASSERT_EQ(op.steps.size(), 3);
  EXPECT_EQ(op.steps[0].kind, Step::Kind::receive_posted);
  EXPECT_LT(op.completed, op.steps[1].arrived);
  EXPECT_EQ(op.steps[2].kind, Step::Kind::receive_completed);
  EXPECT_EQ(both.connections[op.connection].responder.qp, Qpn{0x101});
}

TEST_F(StreamTraces, EitherEndAloneGivesTheSameOperations) {
  connect(true);
  post(Operation::write, 8, Tag::immediate);
  post(Operation::read, 8);
  deliver({}, 0);
  deliver(whole_write, 8);
  deliver({.opcode = Rdmap::immediate, .msn = 1}, 0);
  complete();
  deliver({.opcode = Rdmap::read_request, .msn = 1, .read_bytes = 8}, 0);
  deliver({.opcode = Rdmap::read_response}, 8, passive);
  complete();
  exchange(active, StreamStep::close);
  for (const std::vector<Host>& traced : {std::vector{active, passive}, {active}, {passive}}) {
    EXPECT_EQ(summary_of(recording(traced)),
              "CM CONNECT  MPA request, MPA reply, empty Write  ok\n"
              "iWARP WRITE with immediate  8 B  MSN 1, 2 FPDUs  ok\n"
              "iWARP READ  8 B  MSN 1, 2 FPDUs  ok\n"
              "CM DISCONNECT  FIN  ok\n");
  }
}

TEST_F(StreamTraces, TheResponderKnowsWhichOfEqualWritesItRefused) {
  connect();
  for (int count = 0; count < 3; ++count) {
    post(Operation::write, 8);
    send(whole_write, 8);
    complete();
  }
  arrive(whole_write, 8);
  arrive(whole_write, 8);
  record(passive, Kind::refused, raw(core::Failure::rkey_unknown), trace::WorkBody{});
  const ByteVector quote = bytes_of_fpdu(whole_write, 8);
  deliver({.opcode = Rdmap::terminate,
           .cause = protocol::TerminateCause::stag_invalid,
           .payload = ConstBytes(quote).first(16)},
          0, passive);
  EXPECT_EQ(summary_of(recording()),
            "CM CONNECT  MPA request, MPA reply  ok\n"
            "iWARP WRITE  8 B  1 FPDU  ok\n"
            "iWARP WRITE  8 B  2 FPDUs  failed\n"
            "- failure  Terminate 0x1100: the rkey names no region or window; its completion "
            "showed no error\n"
            "iWARP WRITE  8 B  1 FPDU  ok\n"
            "- unread  1 FPDU not carried out, since the connection had ended: Write\n");
}

TEST_F(StreamTraces, ADamagedFpduIsMatchedByItsIndex) {
  connect();
  for (int count = 0; count < 2; ++count) {
    post(Operation::write, 8);
    send(whole_write, 8);
  }
  arrive(whole_write, 8);
  record(passive, Kind::fpdu_received, 0, trace::PacketBody{});
  record(passive, Kind::discarded, raw(trace::Discard::bad_icrc), trace::WorkBody{});
  deliver({.opcode = Rdmap::terminate, .cause = protocol::TerminateCause::bad_crc}, 0, passive);
  EXPECT_TRUE(summary_of(recording())
                  .ends_with("iWARP WRITE  8 B  2 FPDUs  failed\n"
                             "- failure  Terminate 0x2002: an FPDU has a wrong CRC\n"
                             "- bad CRC  1 FPDU with a wrong CRC: Write\n"));
  EXPECT_NE(summary_of(recording({passive})).find("CM DISCONNECT  Terminate  failed"),
            std::string::npos);
}

TEST_F(StreamTraces, AClockThatIsBehindIsCorrected) {
  clock_errors[active] = 5'000'000;
  connect();
  post(Operation::send, 8);
  deliver(first_send, 8);
  deliver(first_send, 8, passive);
  const Recording both = recording();
  EXPECT_NE(both.notes.at(0).find("by about 5 ms"), std::string::npos);
  EXPECT_EQ(both.ops.at(1).steps.at(0).arrived - both.ops.at(1).steps.at(0).time, 1000);
}

}  // namespace
}  // namespace urnic::test
