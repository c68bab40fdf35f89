// /proc/self/maps against PROCMAP_QUERY, and the count of regions over each page.
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <random>

#include "adapter/transport/direct/memory/coverage.hpp"
#include "base/mapping.hpp"

namespace urnic {
namespace {

using base::Range;

const size_t page = base::page_bytes();

TEST(MemoryMap, TheListAndTheQueryAgree) {
  const base::Mapping memory(5 * page);
  std::byte* start = memory.bytes().data();
  const base::Descriptor file = base::create_shared_memory("a name", 4 * page);
  base::raw_mmap(start + page, page, PROT_READ, MAP_SHARED | MAP_FIXED, file.get(), 2 * page);
  mprotect(start + 3 * page, page, PROT_NONE);
  const Range range{address_of(start + page), address_of(start + 4 * page)};

  const auto areas = base::listed_areas_in(range).value();
  EXPECT_EQ(areas, base::areas_in(range));
  ASSERT_EQ(areas.size(), 3);
  EXPECT_EQ(areas[0], (base::Area{{range.begin, range.begin + page},
                                  PROT_READ,
                                  true,
                                  base::FileId::of(file.get()),
                                  2 * page,
                                  "/memfd:a name (deleted)"}));
  EXPECT_EQ(std::pair(areas[1].protection, areas[2].protection),
            std::pair(PROT_READ | PROT_WRITE, PROT_NONE));
}

TEST(Coverage, AnAddressIsUncoveredExactlyWhenItsLastRangeGoes) {
  std::mt19937 rng(1);
  direct::Coverage coverage;
  std::vector<Range> ranges;
  std::array<int, 40> depths{};
  for (int step = 0; step < 5000 || !ranges.empty(); ++step) {
    if (step < 5000 && ranges.size() <= rng() % 8) {
      const uint64_t begin = rng() % 30;
      const Range range = ranges.emplace_back(Range{begin, begin + 1 + rng() % 9});
      bool was_covered = false;
      for (uint64_t at = range.begin; at < range.end; ++at) was_covered |= depths[at]++ != 0;
      ASSERT_EQ(coverage.touches(range), was_covered);
      coverage.add(range);
      continue;
    }
    std::swap(ranges[rng() % ranges.size()], ranges.back());
    std::vector<uint64_t> expected;
    for (uint64_t at = ranges.back().begin; at < ranges.back().end; ++at) {
      if (--depths[at] == 0) expected.push_back(at);
    }
    std::vector<uint64_t> uncovered;
    coverage.remove(ranges.back(), [&](Range part) {
      for (uint64_t at = part.begin; at < part.end; ++at) uncovered.push_back(at);
    });
    ASSERT_EQ(uncovered, expected);
    ranges.pop_back();
  }
  EXPECT_TRUE(coverage.empty());
}

}  // namespace
}  // namespace urnic
