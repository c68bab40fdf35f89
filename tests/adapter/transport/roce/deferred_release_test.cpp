#include <gtest/gtest.h>
#include <poll.h>

#include <random>

#include "adapter/transport/roce/udp/received_batch.hpp"
#include "base/time.hpp"

namespace urnic::udp {
namespace {

TEST(DeferredRelease, EveryDatagramIsReadOnceAndInOrder) {
  const Address local = Address::loopback(Family::ipv4);
  const base::Descriptor socket = open_receiving_socket(Family::ipv4);
  bind_to(socket, local, 0);
  const bool has_room = receive_buffer_bytes(socket) >= wanted_buffer_bytes;
  const base::Descriptor sender = open_receiving_socket(Family::ipv4);
  const SocketAddress to = local.with_port(local_port(socket));

  DeferredRelease release(socket);
  ReceivedBatch batch;
  std::mt19937 rng(1);
  int peeks = 0;
  for (int round = 0; round < 1000; ++round) {
    std::vector<std::vector<std::byte>> datagrams(1 + rng() % 3);
    for (std::vector<std::byte>& bytes : datagrams) {
      bytes.assign(std::array{0, 20, 40'000, 65'000}[rng() % 4], static_cast<std::byte>(rng()));
      ASSERT_GE(sendto(sender.get(), bytes.data(), bytes.size(), 0, &to.any, to.size()), 0);
    }
    for (const std::vector<std::byte>& bytes : datagrams) {
      const Time deadline = std::chrono::steady_clock::now() + 10s;
      while (!batch.read(socket, local, 0, release))
        ASSERT_LT(std::chrono::steady_clock::now(), deadline);
      ASSERT_TRUE(std::ranges::equal(batch.front(), bytes)) << round;
    }
    ASSERT_FALSE(batch.read(socket, local, 0, release)) << round;
    peeks += release.peeks() ? 1 : 0;
    if (round % 200 != 199) continue;
    release.release_all(socket);
    pollfd readable{socket.get(), POLLIN, 0};
    ASSERT_EQ(poll(&readable, 1, 0), 0);
  }
  EXPECT_EQ(peeks > 500, has_room);
}

}  // namespace
}  // namespace urnic::udp
