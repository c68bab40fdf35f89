// iWARP's formats, against published values.
#include <gtest/gtest.h>

#include <numeric>

#include "adapter/transport/iwarp/engine/terminate.hpp"
#include "protocol/crc32c.hpp"
#include "protocol/mpa.hpp"

namespace urnic {
namespace {

using protocol::MpaFrame;
using protocol::MpaParse;

TEST(Crc32c, GivesTheValuesOfRfc3720) {
  std::array<uint8_t, 32> bytes{};
  EXPECT_EQ(protocol::crc32c(bytes_of(bytes)), 0x8a9136aa);
  bytes.fill(0xff);
  EXPECT_EQ(protocol::crc32c(bytes_of(bytes)), 0x62a8ab43);
  std::iota(bytes.begin(), bytes.end(), 0);
  EXPECT_EQ(protocol::crc32c(bytes_of(bytes)), 0x46dd794e);
}

TEST(Crc32c, TheInstructionAndTheTableAgreeAtEveryLength) {
  std::vector<std::byte> bytes(4200);
  for (size_t at = 0; at < bytes.size(); ++at) bytes[at] = static_cast<std::byte>(at * at >> 3);
  for (size_t size = 0; size + 3 < bytes.size(); ++size) {
    const ConstBytes part = ConstBytes(bytes).subspan(size % 4, size);
    ASSERT_EQ(protocol::crc32c(part), protocol::crc32c_by_table(part)) << size;
  }
}

TEST(Mpa, AFrameIsPartialUntilItsLastByteAndInvalidFromItsFirstWrongOne) {
  const uint32_t data = 7;
  const MpaFrame sent{.ird = 0x3fff,
                      .ord = 2,
                      .peer_to_peer = true,
                      .rtr_messages = MpaFrame::rtr_read,
                      .private_data = bytes_of(data)};
  std::vector<std::byte> bytes(sent.size());
  protocol::write_mpa(sent, bytes);
  EXPECT_EQ(load_big<8>(&bytes[16]), 0x5002'0008'bfff'4002);
  MpaFrame seen;
  for (size_t size = 0; size <= bytes.size(); ++size) {
    const ConstBytes part = ConstBytes(bytes).first(size);
    EXPECT_EQ(protocol::parse_mpa(part, MpaFrame::Kind::reply, seen) == MpaParse::invalid,
              size > 9);
    EXPECT_EQ(protocol::parse_mpa(part, MpaFrame::Kind::request, seen),
              size < bytes.size() ? MpaParse::partial : MpaParse::whole);
  }
  EXPECT_EQ(std::tuple(seen.ird, seen.rtr_messages, seen.private_data.size()),
            std::tuple(0x3fff, MpaFrame::rtr_read, 4));
}

TEST(Terminate, AResponderErrorKeepsItsStatusAcrossTheWire) {
  for (const core::FailureRow& row : core::failure_table()) {
    if (row.nak == core::Nak::none || row.nak == core::Nak::not_ready) continue;
    const bool is_of_a_send = row.failure == core::Failure::unexpected_send;
    const protocol::Fpdu offender{is_of_a_send ? protocol::Rdmap::send
                                               : protocol::Rdmap::read_request};
    std::array<std::byte, 64> headers{};
    protocol::write_fpdu_headers(offender, 0, headers.data());
    const iwarp::Termination seen(
        iwarp::terminate_for(iwarp::cause_for(row.failure, offender), headers));
    EXPECT_EQ(row_of(seen.failure).requester_status, row.requester_status) << row.cause;
    EXPECT_TRUE(seen.offender && seen.offender->opcode == offender.opcode);
  }
}

TEST(Terminate, SoftIwarpsReversedFieldsAreUnderstood) {
  const iwarp::Termination seen({.cause = protocol::TerminateCause{0x2102}, .quotes = 0x0300});
  EXPECT_EQ(seen.failure, core::Failure::unexpected_send);
}

}  // namespace
}  // namespace urnic
