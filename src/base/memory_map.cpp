#include "base/memory_map.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <array>
#include <cinttypes>
#include <climits>
#include <cstdio>
#include <memory>

#include "base/mapping.hpp"

namespace urnic::base {
namespace {

constexpr const char* maps_path = "/proc/self/maps";

// The argument of PROCMAP_QUERY, which is newer than our headers.
struct AreaQuery {
  static constexpr uint64_t rights = PROT_READ | PROT_WRITE | PROT_EXEC;
  static constexpr uint64_t shared = 0x08;
  static constexpr uint64_t covering_or_next = 0x10;

  uint64_t size = sizeof(AreaQuery);
  uint64_t wanted = covering_or_next;
  uint64_t address = 0;
  Range range;
  uint64_t flags = 0;
  uint64_t page_bytes = 0;
  uint64_t offset = 0;
  uint64_t inode = 0;
  uint32_t major = 0;
  uint32_t minor = 0;
  uint32_t name_bytes = 0;
  uint32_t build_id_bytes = 0;
  char* name = nullptr;
  char* build_id = nullptr;
};

// Bits of an entry in /proc/self/pagemap.
constexpr uint64_t page_present = uint64_t{1} << 63;
constexpr uint64_t page_swapped = uint64_t{1} << 62;
constexpr uint64_t page_of_file = uint64_t{1} << 61;

bool read_entries(const Descriptor& file, uint64_t address, std::span<uint64_t> entries) {
  return syscall(SYS_pread64, file.get(), entries.data(), entries.size_bytes(),
                 address / page_bytes() * sizeof(uint64_t)) ==
         static_cast<long>(entries.size_bytes());
}

std::optional<Area> parse_area(const char* line) {
  Area area;
  std::array<char, 5> rights{};
  unsigned major = 0;
  unsigned minor = 0;
  int name_at = 0;
  if (std::sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %x:%x %" SCNu64 " %n",
                  &area.range.begin, &area.range.end, rights.data(), &area.offset, &major, &minor,
                  &area.file.inode, &name_at) != 7) {
    return std::nullopt;
  }
  area.protection = (rights[0] == 'r' ? PROT_READ : 0) | (rights[1] == 'w' ? PROT_WRITE : 0) |
                    (rights[2] == 'x' ? PROT_EXEC : 0);
  area.shared = rights[3] == 's';
  area.file.device = makedev(major, minor);
  area.name.assign(line + name_at, std::strcspn(line + name_at, "\n"));
  return area;
}

}  // namespace

FileId FileId::of(int descriptor) {
  struct stat status {};
  return fstat(descriptor, &status) == 0 ? FileId{status.st_dev, status.st_ino} : FileId{};
}

Descriptor open_file(const char* path, int flags) {
  return Descriptor(static_cast<int>(syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, 0)));
}

std::optional<std::vector<Area>> areas_in(Range range) {
  const Descriptor maps = open_file(maps_path, O_RDONLY);
  std::vector<Area> areas;
  std::array<char, PATH_MAX> name{};
  for (uint64_t address = range.begin; address < range.end; address = areas.back().range.end) {
    AreaQuery query{.address = address, .name_bytes = name.size(), .name = name.data()};
    if (syscall(SYS_ioctl, maps.get(), _IOWR('f', 17, AreaQuery), &query) != 0) {
      if (errno == ENOENT) break;
      return listed_areas_in(range);
    }
    if (query.range.begin >= range.end) break;
    areas.push_back({query.range,
                     static_cast<int>(query.flags & AreaQuery::rights),
                     (query.flags & AreaQuery::shared) != 0,
                     {makedev(query.major, query.minor), query.inode},
                     query.offset,
                     query.name_bytes != 0 ? name.data() : ""});
  }
  return areas;
}

std::optional<std::vector<Area>> listed_areas_in(Range range) {
  const std::unique_ptr<FILE, int (*)(FILE*)> maps(std::fopen(maps_path, "rce"), std::fclose);
  if (!maps) return std::nullopt;
  std::vector<Area> areas;
  std::array<char, PATH_MAX + 128> line{};
  while (std::fgets(line.data(), line.size(), maps.get()) != nullptr) {
    std::optional<Area> area = parse_area(line.data());
    // The rest of a line that was too long.
    if (!area) continue;
    if (area->range.begin >= range.end) break;
    if (area->range.end > range.begin) areas.push_back(std::move(*area));
  }
  if (std::ferror(maps.get()) != 0) return std::nullopt;
  return areas;
}

PageMap::PageMap() : file_(open_file("/proc/self/pagemap", O_RDONLY)) {}

bool PageMap::is_private(uint64_t address) const {
  uint64_t entry = 0;
  return read_entries(file_, address, {&entry, 1}) &&
         (entry & (page_present | page_of_file)) == page_present;
}

Range PageMap::first_used(Range pages) const {
  std::array<uint64_t, 512> storage{};
  Range run{pages.end, pages.end};
  for (uint64_t address = pages.begin; address < pages.end;) {
    const std::span entries(storage.data(),
                            std::min(storage.size(), (pages.end - address) / page_bytes()));
    if (!read_entries(file_, address, entries)) std::ranges::fill(entries, page_present);
    for (const uint64_t entry : entries) {
      const bool is_used = (entry & (page_present | page_swapped)) != 0;
      if (is_used && run.empty()) run.begin = address;
      if (!is_used && !run.empty()) return {run.begin, address};
      address += page_bytes();
    }
  }
  return run;
}

}  // namespace urnic::base
