// Memory that a peer maps: shared memory on any direct path, and private memory with --map-memory.
// Whatever the path, the bytes must be right; the counter tells which path they took.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "adapter/abi/verbs/pair.hpp"

namespace urnic::test {
namespace {

const auto page = static_cast<uint32_t>(getpagesize());

// One of the fabric's totals, which come before those of its members.
uint64_t total_of(const std::string& counter) {
  const auto tests = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  const std::string command =
      "env -u LD_PRELOAD '" + tests.string() + "/../bin/urnic' stats --json";
  const std::unique_ptr<FILE, int (*)(FILE*)> pipe(check(popen(command.c_str(), "r"), "popen"),
                                                   pclose);
  std::string report(1 << 16, '\0');
  report.resize(std::fread(report.data(), 1, report.size(), pipe.get()));
  return std::stoull(report.substr(report.find(':', report.find('"' + counter + '"')) + 1));
}

bool is_on_wire() { return std::getenv("URNIC_WIRE") != nullptr; }
uint64_t if_swapping(uint64_t count) { return peer_is("mapped") ? count : 0; }
uint64_t if_direct(uint64_t count) { return is_on_wire() ? 0 : count; }

// The line of /proc/self/maps that holds `address`.
std::string mapping_at(const void* address) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    const uint64_t end = std::stoull(line.substr(line.find('-') + 1), nullptr, 16);
    if (end > reinterpret_cast<uintptr_t>(address)) return line;
  }
  return "";
}

bool is_swapped(const void* address) {
  return mapping_at(address).find("urnic-pages") != std::string::npos;
}

bool maps_a_file_named(std::string_view name) {
  std::ifstream maps("/proc/self/maps");
  return std::string(std::istreambuf_iterator(maps), {}).find(name) != std::string::npos;
}

uint8_t* map_file(int file, size_t length, int flags) {
  check(ftruncate(file, static_cast<off_t>(length)), "ftruncate");
  void* start = mmap(nullptr, length, PROT_READ | PROT_WRITE, flags, file, 0);
  check(start == MAP_FAILED ? -1 : 0, "mmap");  // NOLINT(performance-no-int-to-ptr)
  return static_cast<uint8_t*>(start);
}

Target after(Target target, uint64_t offset) { return {target.address + offset, target.rkey}; }

// `a` owns the memory, and `b` accesses it.
class Mapped : public TwoProcesses {
 protected:
  void SetUp() override {
    connect();
    ASSERT_EQ(b([](Node& node) { return node.run({IBV_WR_RDMA_WRITE, 0}); }), IBV_WC_SUCCESS);
    counted_ = total_of("mapped_requests");
  }

  // Counts the requests that took the mapped path since the last call.
  uint64_t mapped_requests() {
    const uint64_t before = std::exchange(counted_, total_of("mapped_requests"));
    return counted_ - before;
  }

  ibv_wc_status b_runs(const WorkRequest& work, Target target) {
    return b([=](Node& node) {
      node.peer.address = target.address;
      node.peer.rkey = target.rkey;
      return node.run(work);
    });
  }

  // Two requests: a READ of what the program has stored, and a WRITE that it then loads.
  void exchange(Target target, size_t size) {
    const auto length = static_cast<uint32_t>(size);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const std::span bytes(reinterpret_cast<uint8_t*>(target.address), length);
    fill_pattern(bytes, ++seed_);
    ASSERT_EQ(b_runs({IBV_WR_RDMA_READ, length}, target), IBV_WC_SUCCESS);
    EXPECT_TRUE(b_holds(0, length, seed_));
    b_fills(0, length, ++seed_);
    ASSERT_EQ(b_runs({IBV_WR_RDMA_WRITE, length}, target), IBV_WC_SUCCESS);
    EXPECT_TRUE(has_pattern(bytes, seed_));
  }

  Target offer(void* start, size_t length, unsigned access = full_access) {
    return target_of(a->register_memory(start, length, access));
  }

 private:
  uint64_t counted_ = 0;
  uint64_t seed_ = 100;
};

TEST_F(Mapped, EachOneSidedOperationTakesThePath) {
  const Target target = target_of(a->mr);
  for (const uint32_t length : {1, 8, 100, 5000, 1 << 20}) exchange(target, length);
  a->word(0) = 40;
  EXPECT_EQ(b_runs({.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .compare_add = 2}, target), 0);
  EXPECT_EQ(std::pair(b_word(0), a->word(0)), std::pair(40UL, 42UL));
  for (const uint64_t swap : {7, 9}) {
    EXPECT_EQ(
        b_runs({.opcode = IBV_WR_ATOMIC_CMP_AND_SWP, .compare_add = 42, .swap = swap}, target), 0);
    EXPECT_EQ(std::pair(b_word(0), a->word(0)), std::pair(swap == 7 ? 42UL : 7UL, 7UL));
  }
  EXPECT_EQ(b_runs({IBV_WR_ATOMIC_WRITE, 8, 0, 16}, target), 0);
  EXPECT_EQ(a->word(16), 7);
  EXPECT_EQ(mapped_requests(), if_swapping(14));
}

TEST_F(Mapped, AStreamLeavesTheRing) {
  b([](Node& node) {
    node.post({.opcode = IBV_WR_SEND, .flags = 0});
    for (int count = 0; count < 99; ++count) node.post({.opcode = IBV_WR_RDMA_WRITE, .flags = 0});
    node.post({IBV_WR_RDMA_WRITE});
  });
  a->receive(8);
  EXPECT_EQ(b_polls().status, IBV_WC_SUCCESS);
  EXPECT_GE(mapped_requests(), if_swapping(80));
}

TEST_F(Mapped, AtomicsAreAtomicWithTheOwnersOwn) {
  constexpr uint64_t rounds = 2000;
  b.start([](Node& node) {
    for (uint64_t round = 0; round < rounds; ++round) {
      check(node.run({.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .compare_add = 1UL << 32}), "add");
    }
  });
  uint64_t own = 0;
  eventually([&] {
    ++own;
    return std::atomic_ref(a->word(0))++ >> 32 == rounds;
  });
  b.finish();
  EXPECT_EQ(a->word(0), rounds << 32 | own);
  EXPECT_EQ(mapped_requests(), if_swapping(rounds));
}

TEST_F(Mapped, AViewGivesNoRightThatTheKeyLacks) {
  const Target readable = offer(a->buffer, 2 * page, IBV_ACCESS_REMOTE_READ);
  EXPECT_EQ(b_runs({IBV_WR_RDMA_READ}, readable), IBV_WC_SUCCESS);
  EXPECT_EQ(mapped_requests(), if_swapping(1));
  b_fills(0, 8, 1);
  EXPECT_EQ(b_runs({IBV_WR_RDMA_WRITE}, readable), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(a->word(0), 0);
}

TEST_F(Mapped, ContentsOutlastRegistrationAndTheMemoryIsPrivateAgain) {
  // More than one step of a swap, with holes.
  constexpr size_t length = 200 << 20;
  const std::array<size_t, 4> places{0, (64 << 20) - 5000, 100 << 20, length - 10'000};
  uint8_t* memory = map_memory(length);
  const auto is_intact = [&] {
    return is_zero({memory + 10'000, 100'000}) && std::ranges::all_of(places, [&](size_t place) {
             return has_pattern({memory + place, 10'000}, place);
           });
  };
  for (const size_t place : places) fill_pattern({memory + place, 10'000}, place);
  ibv_mr* region = a->register_memory(memory, length);
  EXPECT_TRUE(is_intact());
  EXPECT_EQ(is_swapped(memory + length - 1), peer_is("mapped"));
  ASSERT_EQ(ibv_dereg_mr(region), 0);
  EXPECT_TRUE(is_intact());
  unsigned char resident = 1;
  mincore(memory + (150 << 20), page, &resident);
  EXPECT_EQ(resident & 1, 0);
  madvise(memory, length, MADV_DONTNEED);
  EXPECT_TRUE(is_zero({memory + places[2], 10'000}));
  munmap(memory, length);
}

TEST_F(Mapped, PartialPagesStayAsTheyAre) {
  uint8_t* memory = map_memory(40 * page);
  const uint32_t length = 39 * page;
  const Target target = offer(memory + 100, length);
  EXPECT_FALSE(is_swapped(memory) || is_swapped(memory + length));
  exchange(target, 8);
  exchange(after(target, page - 104), 8);
  exchange(after(target, length - 200), 200);
  EXPECT_EQ(mapped_requests(), 0);
  exchange(after(target, page - 100), 8);
  exchange(target, length);
  EXPECT_EQ(mapped_requests(), if_swapping(4));
  EXPECT_TRUE(is_zero({memory, 100}) && is_zero({memory + 100 + length, page - 100}));
}

TEST_F(Mapped, OverlappingRegionsSharePagesUntilTheLastOneGoes) {
  uint8_t* memory = map_memory(8 * page);
  ibv_mr* left = a->register_memory(memory, 3 * page);
  ibv_mr* right = a->register_memory(memory + 5 * page, 3 * page);
  ibv_mr* bridge = a->register_memory(memory + 2 * page, 4 * page);
  for (const ibv_mr* region : {left, right, bridge}) exchange(target_of(region), region->length);
  ibv_dereg_mr(left);
  ibv_dereg_mr(right);
  for (size_t index = 0; index < 8; ++index) {
    EXPECT_EQ(is_swapped(memory + index * page), peer_is("mapped") && index >= 2 && index < 6);
  }
  exchange(target_of(bridge), bridge->length);
  EXPECT_EQ(mapped_requests(), if_swapping(8));
}

TEST_F(Mapped, APeersWritesAreNotLostWhileAnotherRegionComesAndGoes) {
  uint8_t* memory = map_memory(64 * page);
  const Target target = offer(memory, 64 * page, full_access | IBV_ACCESS_ON_DEMAND);
  const uint64_t words = 2 * page;
  b.start([=](Node& node) {
    for (uint64_t index = 0; index < words; index += 8) {
      node.word(0) = index + 1;
      check(node.run({IBV_WR_RDMA_WRITE}, with_target(after(target, 8 * index))), "write");
    }
  });
  auto* written = reinterpret_cast<uint64_t*>(memory);
  eventually([&] {
    ibv_dereg_mr(a->register_memory(memory, 64 * page));
    return std::atomic_ref(written[words - 8]).load() != 0;
  });
  b.finish();
  for (uint64_t index = 0; index < words; index += 8) ASSERT_EQ(written[index], index + 1);
}

TEST_F(Mapped, NewMemoryAtTheAddressOfAStaleRegionIsLeftIntact) {
  uint8_t* memory = map_memory(4 * page);
  const auto replace = [&] {
    ASSERT_EQ(mmap(memory, 4 * page, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
              memory);
    fill_pattern({memory, page}, 2);
  };
  fill_pattern({memory, 4 * page}, 1);
  ibv_mr* stale = a->register_memory(memory, 4 * page);
  replace();
  ibv_mr* fresh = a->register_memory(memory, 4 * page);
  ibv_dereg_mr(stale);
  EXPECT_TRUE(has_pattern({memory, page}, 2) && is_zero({memory + page, 3 * page}));
  exchange(target_of(fresh), fresh->length);
  EXPECT_EQ(mapped_requests(), if_swapping(2));
  replace();
  ibv_dereg_mr(fresh);
  EXPECT_TRUE(has_pattern({memory, page}, 2) && is_zero({memory + page, 3 * page}));
}

TEST_F(Mapped, PagesThatTheProgramHasMovedKeepTheirContents) {
  uint8_t* memory = map_memory(4 * page);
  uint8_t* elsewhere = map_memory(2 * page);
  fill_pattern({memory + 2 * page, 2 * page}, 1);
  ibv_mr* region = a->register_memory(memory, 4 * page);
  ASSERT_EQ(mremap(memory + 2 * page, 2 * page, 2 * page, MREMAP_MAYMOVE | MREMAP_FIXED, elsewhere),
            elsewhere);
  ibv_dereg_mr(region);
  EXPECT_TRUE(has_pattern({elsewhere, 2 * page}, 1));
  EXPECT_FALSE(is_swapped(elsewhere));
}

TEST_F(Mapped, AMappingCannotGrowIntoAdjacentPages) {
  uint8_t* memory = map_memory(8 * page);
  offer(memory, 4 * page);
  offer(memory + 4 * page, 4 * page);
  void* grown = mremap(memory, 4 * page, 8 * page, MREMAP_MAYMOVE);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  EXPECT_EQ(grown == MAP_FAILED, peer_is("mapped"));
}

TEST_F(Mapped, AForkedChildHasACopyOfItsOwn) {
  fill_pattern(a->bytes(0, 100'000), 1);
  std::array<int, 2> ends{};
  socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data());
  const Stream parent(ends[0]);
  const Stream child(ends[1]);
  const pid_t pid = fork();
  if (pid == 0) {
    child.get<char>();
    bool is_right = has_pattern(a->bytes(0, 100'000), 1) && !maps_a_file_named("urnic-pages");
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
      is_right &= read_symlink(entry).string().find("urnic-pages") == std::string::npos;
    }
    fill_pattern(a->bytes(200'000, 100), 2);
    _exit(is_right ? 0 : 1);
  }
  exchange(target_of(a->mr), 100'000);
  parent.put('.');
  int status = -1;
  waitpid(pid, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(is_zero(a->bytes(200'000, 100)));
  EXPECT_EQ(mapped_requests(), if_swapping(2));
}

TEST_F(Mapped, StacksKeepTheUsualPath) {
  std::array<uint8_t, 200'000> local{};
  const auto offer_and_exchange = [this](uint8_t* stack) {
    ibv_mr* region = a->register_memory(stack, 200'000);
    exchange(target_of(region), 200'000);
    ibv_dereg_mr(region);
  };
  offer_and_exchange(local.data());
  std::thread([&] {
    std::array<uint8_t, 200'000> of_thread{};
    offer_and_exchange(of_thread.data());
    std::thread(offer_and_exchange, of_thread.data()).join();
    offer_and_exchange(local.data());
  }).join();
  EXPECT_EQ(mapped_requests(), 0);
}

TEST_F(Mapped, OtherUnsafeRangesKeepTheUsualPath) {
  const int file = memfd_create("private", MFD_CLOEXEC);
  exchange(offer(map_file(file, 4 * page, MAP_PRIVATE), 4 * page), 4 * page);
  close(file);
  exchange(offer(map_memory(4 * page), 4 * page, full_access | IBV_ACCESS_ON_DEMAND), 4 * page);
  auto* anonymous = mmap(nullptr, page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  exchange(offer(anonymous, page), page);
  EXPECT_EQ(mapped_requests(), 0);

  uint8_t* for_local_use = map_memory(page);
  offer(for_local_use, page, IBV_ACCESS_LOCAL_WRITE);
  EXPECT_FALSE(is_swapped(for_local_use));
}

TEST_F(Mapped, AWindowTakesThePathOfItsRegion) {
  ibv_mw* window = ibv_alloc_mw(a->pd, IBV_MW_TYPE_1);
  ibv_mw_bind bind{1, IBV_SEND_SIGNALED, {a->mr, a->qp_info().address + 100, 6000, remote_access}};
  ASSERT_EQ(ibv_bind_mw(a->qp, window, &bind), 0);
  ASSERT_EQ(a->poll().status, IBV_WC_SUCCESS);
  exchange({bind.bind_info.addr, window->rkey}, 6000);
  EXPECT_EQ(mapped_requests(), if_swapping(2));
}

TEST_F(Mapped, ReregistrationMovesTheSwap) {
  uint8_t* memory = map_memory(4 * page);
  ibv_mr* region = a->register_memory(memory, 2 * page);
  ASSERT_EQ(
      ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, memory + page, 3 * page, 0),
      0);
  EXPECT_FALSE(is_swapped(memory));
  exchange(target_of(region), 3 * page);
  EXPECT_EQ(mapped_requests(), if_swapping(2));
}

TEST_F(Mapped, SharedMemoryNeedsNoFlagAndIsLetGoWithItsRegion) {
  const int file = memfd_create("the-programs-own", MFD_CLOEXEC);
  uint8_t* memory = map_file(file, 4 * page, MAP_SHARED);
  ibv_mr* region = a->register_memory(memory + page + 40, 64);
  close(file);
  exchange(target_of(region), 64);
  EXPECT_EQ(b_runs({IBV_WR_ATOMIC_FETCH_AND_ADD}, target_of(region)), IBV_WC_SUCCESS);
  EXPECT_EQ(mapped_requests(), if_direct(3));
  const auto peer_maps_it = [this] {
    return b([](Node&) { return maps_a_file_named("the-programs-own"); });
  };
  EXPECT_EQ(peer_maps_it(), !is_on_wire());
  ibv_dereg_mr(region);
  EXPECT_TRUE(eventually([&] { return !peer_maps_it(); }));
  munmap(memory, 4 * page);
}

TEST_F(Mapped, NamedSharedMemoryIsMappedAndItsLocksSurvive) {
  std::array<char, 32> name{"/dev/shm/urnic-test-XXXXXX"};
  const int file = mkstemp(name.data());
  uint8_t* memory = map_file(file, page, MAP_SHARED);
  const auto lock_byte = [name](off_t byte) {
    const flock lock{F_WRLCK, SEEK_SET, byte, 1};
    return fcntl(::open(name.data(), O_RDWR | O_CLOEXEC), F_SETLK, &lock) == 0;
  };
  ASSERT_TRUE(lock_byte(0) && b([=](Node&) { return lock_byte(1); }));
  ibv_mr* region = a->register_memory(memory, page);
  exchange(target_of(region), page);
  ibv_dereg_mr(region);
  EXPECT_FALSE(lock_byte(1) || b([=](Node&) { return lock_byte(0); }));
  unlink(name.data());
  EXPECT_EQ(mapped_requests(), if_direct(2));
}

// The other side of a long copy takes on half of it.
using LongCopy = TwoProcesses;

TEST_F(LongCopy, BothSidesCopyAndEveryByteArrives) {
  constexpr uint32_t length = (3 << 20) + 13;
  connect({.buffer_bytes = 4 << 20, .access = full_access | IBV_ACCESS_ON_DEMAND});
  synchronize();
  const bool can_help = !is_on_wire() && !peer_is("unattachable");
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_SEND}) {
    const uint64_t before = total_of("shared_copies");
    uint64_t seed = 0;
    EXPECT_TRUE(eventually([&] {
      fill_pattern(a->bytes(0, length), ++seed + (opcode == IBV_WR_RDMA_READ ? 1000 : 0));
      if (opcode == IBV_WR_RDMA_READ) b_fills(5, length, seed);
      if (opcode == IBV_WR_SEND) b_receives(length, 5);
      EXPECT_EQ(a->run({opcode, length, 0, 5}), IBV_WC_SUCCESS);
      if (opcode == IBV_WR_SEND) b_polls();
      EXPECT_TRUE(b_holds(5, length, seed) && has_pattern(a->bytes(0, length), seed));
      return !can_help || total_of("shared_copies") > before;
    }));
  }
}

TEST_F(LongCopy, AHelperThatIsStoppedOnlyMakesUsWait) {
  constexpr uint32_t length = 2 << 20;
  connect({.buffer_bytes = length, .access = full_access | IBV_ACCESS_ON_DEMAND});
  synchronize();
  for (uint64_t seed = 1; seed <= 5; ++seed) {
    fill_pattern(a->bytes(0, length), seed);
    std::thread interrupter([pid = b.pid()] {
      std::this_thread::sleep_for(1ms);
      kill(pid, SIGSTOP);
      std::this_thread::sleep_for(30ms);
      kill(pid, SIGCONT);
    });
    for (int count = 0; count < 10; ++count) EXPECT_EQ(a->run({IBV_WR_RDMA_WRITE, length}), 0);
    interrupter.join();
    EXPECT_TRUE(b_holds(0, length, seed));
  }
}

}  // namespace
}  // namespace urnic::test
