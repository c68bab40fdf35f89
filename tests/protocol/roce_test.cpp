// The packet formats, against captures of the Linux kernel and against zlib.
#include <gtest/gtest.h>
#include <pcap/pcap.h>
#include <zlib.h>

#include <filesystem>
#include <map>
#include <random>

#include "protocol/cm_message.hpp"
#include "protocol/crc32.hpp"
#include "protocol/icrc.hpp"

namespace urnic::protocol {
namespace {

struct Frame {
  Flow flow;
  uint16_t ip_id = 0;
  std::vector<std::byte> packet;
};

std::vector<Frame> roce_frames_in(const std::filesystem::path& file) {
  std::array<char, PCAP_ERRBUF_SIZE> error{};
  const std::unique_ptr<pcap_t, void (*)(pcap_t*)> capture(
      pcap_open_offline(file.c_str(), error.data()), pcap_close);
  if (!capture) throw std::runtime_error(error.data());
  std::vector<Frame> frames;
  pcap_pkthdr* header = nullptr;
  const u_char* data = nullptr;
  while (pcap_next_ex(capture.get(), &header, &data) == 1) {
    const auto* ip = reinterpret_cast<const std::byte*>(data) + 14;
    const bool is_ipv4 = load_big<2>(ip - 2) == 0x0800;
    const std::byte* udp = ip + (is_ipv4 ? ipv4_header_bytes : ipv6_header_bytes);
    if (udp + 8 > ip - 14 + header->caplen || load_big<2>(udp + 2) != 4791) continue;
    frames.push_back({{is_ipv4 ? Address::from_ipv4(ip + 12) : Address::from_gid(ip + 8),
                       is_ipv4 ? Address::from_ipv4(ip + 16) : Address::from_gid(ip + 24),
                       static_cast<uint16_t>(load_big<2>(udp)), 4791},
                      static_cast<uint16_t>(is_ipv4 ? load_big<2>(ip + 4) : 0),
                      {udp + 8, udp + load_big<2>(udp + 4)}});
  }
  return frames;
}

class Captures : public testing::Test {
 protected:
  void SetUp() override {
    if (std::filesystem::exists(folder)) return;
    ASSERT_EQ(std::getenv("CI"), nullptr) << "needs ../shared";
    GTEST_SKIP() << "needs ../shared";
  }

  const std::filesystem::path folder = URNIC_CAPTURES;
};

TEST_F(Captures, EveryKernelPacketParsesHasItsIcrcAndIsRebuiltAlike) {
  std::map<std::string_view, int> seen;
  for (const auto& file : std::filesystem::directory_iterator(folder)) {
    if (file.path().extension() != ".pcap") continue;
    SCOPED_TRACE(file.path());
    for (const Frame& frame : roce_frames_in(file)) {
      Packet packet;
      ASSERT_EQ(parse(frame.packet, packet), ParseError::none);
      ASSERT_EQ(check_icrc(frame.flow, 0, frame.packet), frame.ip_id);
      ++seen[packet.opcode->name];

      std::vector<std::byte> rebuilt(frame.packet.size());
      copy_bytes(write_headers(packet, packet.payload.size(), rebuilt).data(), packet.payload);
      // Either MigReq is legal.
      rebuilt[1] = (rebuilt[1] & ~std::byte{0x40}) | (frame.packet[1] & std::byte{0x40});
      write_icrc(frame.flow, frame.ip_id, rebuilt);
      ASSERT_EQ(rebuilt, frame.packet) << packet.opcode->name;
    }
  }
  EXPECT_GE(seen.size(), 22);
}

TEST_F(Captures, TheKernelsReqParsesToItsKnownFields) {
  const std::vector<Frame> frames = roce_frames_in(folder / "cm-rping.pcap");
  Packet packet;
  ASSERT_EQ(parse(frames.at(0).packet, packet), ParseError::none);
  const CmMessage request = parse_cm(packet).value();
  EXPECT_EQ(
      std::tuple(request.kind, request.service_id >> 16, request.mtu, request.initiator_depth),
      std::tuple(CmMessage::Kind::req, 0x106, 3, 1));
  EXPECT_EQ(request.local_gid.text(), "10.79.0.3");
  EXPECT_EQ(IpHeader::in(request).value().destination.text(), "10.79.0.2");
}

std::vector<std::byte> random_bytes(std::mt19937& rng, size_t size) {
  std::vector<std::byte> bytes(size);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(rng());
  return bytes;
}

TEST(Wire, TheCrcIsZlibsAtEveryLengthAndAlignment) {
  std::mt19937 rng(1);
  const std::vector<std::byte> bytes = random_bytes(rng, 5000);
  for (uint32_t length = 0; length < 4200; ++length) {
    const auto start = static_cast<uint32_t>(rng());
    const ConstBytes part = ConstBytes(bytes).subspan(length % 67, length);
    ASSERT_EQ(protocol::crc32(start, part),
              ::crc32(start, reinterpret_cast<const Bytef*>(part.data()), length));
  }
}

TEST(Wire, BitsThatCountAsOnesDoSoAtEveryLength) {
  std::mt19937 rng(3);
  for (uint32_t length = 8; length < 1200; ++length) {
    const std::vector<std::byte> bytes = random_bytes(rng, length);
    std::vector<std::byte> masked = bytes;
    masked[4] = std::byte{0xff};
    const auto start = static_cast<uint32_t>(rng());
    ASSERT_EQ(crc32_with_ones(start, bytes, uint64_t{0xff} << 32),
              ::crc32(start, reinterpret_cast<const Bytef*>(masked.data()), length));
  }
}

TEST(Wire, AnIcrcFromAPayloadsRemainderIsTheWholePackets) {
  std::mt19937 rng(4);
  for (const Family family : families) {
    FlowIcrc icrc({Address::loopback(family), Address::loopback(family), 1234, 4791});
    for (size_t mtu = 256; mtu <= 4096; mtu *= 2) {
      for (const uint8_t code : std::array<uint8_t, 4>{0x01, 0x06, 0x0b, 0x0d}) {
        const Opcode& opcode = opcode_of(code);
        std::vector<std::byte> packet = random_bytes(rng, packet_bytes(opcode, mtu));
        packet[0] = std::byte{code};
        const ConstBytes payload = ConstBytes(packet).subspan(opcode.header_bytes, mtu);
        copy_bytes(Bytes(packet).last(icrc_bytes).data(),
                   bytes_of(~protocol::crc32(UINT32_MAX, payload)));
        icrc.write_from_remainder(14, packet);
        EXPECT_EQ(icrc.check(14, packet), 14) << mtu << ' ' << opcode.name;
      }
    }
  }
}

TEST(Wire, AnyFlippedBitThatTheIcrcCoversIsCaught) {
  std::mt19937 rng(2);
  const Flow flow{Address::loopback(Family::ipv4), Address::loopback(Family::ipv4), 1234, 4791};
  std::vector<std::byte> packet = random_bytes(rng, 300);
  write_icrc(flow, 0xbeef, packet);
  for (size_t bit = 0; bit < packet.size() * 8; ++bit) {
    packet[bit / 8] ^= std::byte{1} << bit % 8;
    EXPECT_EQ(check_icrc(flow, 0, packet).has_value(), bit / 8 == 4) << bit;
    packet[bit / 8] ^= std::byte{1} << bit % 8;
  }
}

TEST(Wire, ACnpHasBecnAndNoMigReq) {
  std::array<std::byte, 32> bytes{};
  write_headers({.opcode = &opcode_of(0x81)}, 0, bytes);
  EXPECT_EQ(std::pair(bytes[1], bytes[4]), std::pair(std::byte{0}, std::byte{0x40}));
}

TEST(Wire, RandomBytesAreRejectedOrParseWithinBounds) {
  std::mt19937 rng(3);
  int accepted = 0;
  for (int round = 0; round < 50'000; ++round) {
    std::vector<std::byte> bytes = random_bytes(rng, rng() % 64);
    if (bytes.size() > 4) store_big<3>(&bytes[1], (rng() & 0xf00000) | 0xffff);
    Packet packet;
    if (parse(bytes, packet) != ParseError::none) continue;
    ++accepted;
    ASSERT_LE(packet.opcode->header_bytes + packet.payload.size() + icrc_bytes, bytes.size());
  }
  EXPECT_GT(accepted, 100);
}

}  // namespace
}  // namespace urnic::protocol
