#include "zerocopy/transport/local_peer.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <climits>
#include <mutex>
#include <shared_mutex>
#include <unordered_map>

namespace urnic::zerocopy::detail {
namespace {

// One process_vm_readv moves less than 2 GiB.
constexpr size_t max_attach_bytes = 1 << 30;

struct Entry {
  std::shared_mutex in_use;
  Bytes memory;
  bool withdrawn = false;
};

struct Table {
  std::mutex mutex;
  std::unordered_map<uint64_t, std::shared_ptr<Entry>> entries;
};

// The table is never destroyed, since a node with static storage may outlive any other static.
Table& table() {
  static auto* const only = new Table;
  return *only;
}

iovec remote_iovec(uint64_t address, size_t size) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): only the kernel dereferences the pointer.
  return {reinterpret_cast<void*>(address), size};
}

// A network namespace counts as a host of its own, as a container does.
uint64_t host_identity() {
  std::array<char, 256> text{};
  gethostname(text.data(), text.size() - 1);
  std::string identity = text.data();
  const Descriptor boot(open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC));
  const ssize_t count = read(boot.number(), text.data(), text.size());
  identity.append(text.data(), std::max<ssize_t>(count, 0));
  struct stat space {};
  stat("/proc/self/ns/net", &space);
  return std::hash<std::string>()(identity + std::to_string(space.st_ino));
}

}  // namespace

void add_identity(RankInfo& info) {
  // Adding the pid distinguishes a forked child from its parent.
  static const uint64_t process = random_word();
  info.pid = getpid();
  info.process = process + info.pid;
  info.host = host_identity();
}

bool can_attach(const RankInfo& info) {
  uint64_t word = 0;
  const iovec local{&word, sizeof word};
  const iovec remote = remote_iovec(info.rails[0].cookie_address, sizeof word);
  return process_vm_readv(info.pid, &local, 1, &remote, 1, 0) == sizeof word && word == info.cookie;
}

// The canary is read after the bytes. If it is intact, the grant was valid during the copy, and the
// pid had not been reused.
Status fetch_from_process(const RankInfo& info, const Grant& grant, Bytes into,
                          const Extents& extents) {
  std::vector<iovec> local;
  std::vector<iovec> remote;
  size_t bytes = 0;
  const auto read_gathered = [&] {
    uint64_t canary = 0;
    local.push_back({&canary, sizeof canary});
    remote.push_back(remote_iovec(grant.canary, sizeof canary));
    process_vm_readv(info.pid, local.data(), local.size(), remote.data(), remote.size(), 0);
    local.clear();
    remote.clear();
    bytes = 0;
    return canary == ~grant.id;
  };
  const auto failure = [&] { return can_attach(info) ? Status::stale : Status::peer_failed; };
  for (const Extent& extent : extents) {
    for (size_t done = 0; done < extent.size; done += max_attach_bytes) {
      const size_t size = std::min(extent.size - done, max_attach_bytes);
      const bool is_full = bytes + size > max_attach_bytes || local.size() == IOV_MAX - 1;
      if (is_full && !read_gathered()) return failure();
      local.push_back({&into[extent.local + done], size});
      remote.push_back(remote_iovec(grant.address + extent.remote + done, size));
      bytes += size;
    }
  }
  return read_gathered() ? Status::ok : failure();
}

LocalExposure::LocalExposure(uint64_t id, Bytes memory) : id_(id) {
  auto entry = std::make_shared<Entry>();
  entry->memory = memory;
  const std::lock_guard lock(table().mutex);
  table().entries.emplace(id, std::move(entry));
}

LocalExposure::~LocalExposure() {
  std::unique_lock lock(table().mutex);
  const auto removed = table().entries.extract(id_);
  lock.unlock();
  const std::lock_guard unused(removed.mapped()->in_use);
  removed.mapped()->withdrawn = true;
}

Status LocalExposure::copy(Direction direction, uint64_t id, Bytes local, const Extents& extents) {
  std::unique_lock lock(table().mutex);
  const auto found = table().entries.find(id);
  if (found == table().entries.end()) return Status::stale;
  const std::shared_ptr<Entry> entry = found->second;
  lock.unlock();

  const std::shared_lock in_use(entry->in_use);
  if (entry->withdrawn) return Status::stale;
  const bool is_get = direction == Direction::get;
  for (const Extent& extent : extents) {
    if (!lies_within(extent.remote, extent.size, entry->memory.size())) return Status::denied;
    std::byte* here = &local[extent.local];
    std::byte* there = &entry->memory[extent.remote];
    // Workers that pass the same memory to `share` have nothing to copy.
    if (here != there) std::memmove(is_get ? here : there, is_get ? there : here, extent.size);
  }
  return Status::ok;
}

}  // namespace urnic::zerocopy::detail
