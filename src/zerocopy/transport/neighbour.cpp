#include "zerocopy/transport/neighbour.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <mutex>
#include <shared_mutex>
#include <unordered_map>

namespace urnic::zerocopy::detail {
namespace {

// One call moves less than 2 GiB.
constexpr size_t max_attach_bytes = 1 << 30;

struct Listed {
  std::shared_mutex in_use;
  Bytes memory;
  bool withdrawn = false;
};

struct Directory {
  std::mutex mutex;
  std::unordered_map<uint64_t, std::shared_ptr<Listed>> entries;
};

// It is never destroyed, since a node with static storage may outlive any other static.
Directory& directory() {
  static auto* const only = new Directory;
  return *only;
}

iovec foreign(uint64_t address, size_t size) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): only the kernel follows it.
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

void add_identity(Card& card) {
  // The pid tells a forked child from its parent.
  static const uint64_t process = random_word();
  card.pid = getpid();
  card.process = process + card.pid;
  card.host = host_identity();
}

bool can_attach(const Card& card) {
  uint64_t word = 0;
  const iovec local{&word, sizeof word};
  const iovec remote = foreign(card.beacon_address, sizeof word);
  return process_vm_readv(card.pid, &local, 1, &remote, 1, 0) == sizeof word &&
         word == card.beacon_value;
}

// The seal is read after the bytes. If it still holds, they were the grant's, and the pid was not
// another program's.
Status fetch_from_process(const Card& card, const Grant& grant, uint64_t offset, Bytes into) {
  for (size_t done = 0; done < into.size(); done += max_attach_bytes) {
    const size_t size = std::min(into.size() - done, max_attach_bytes);
    uint64_t seal = 0;
    const std::array<iovec, 2> local{{{&into[done], size}, {&seal, sizeof seal}}};
    const std::array remote{foreign(grant.address + offset + done, size),
                            foreign(grant.seal, sizeof seal)};
    process_vm_readv(card.pid, local.data(), local.size(), remote.data(), remote.size(), 0);
    if (seal != ~grant.id) return can_attach(card) ? Status::stale : Status::peer_failed;
  }
  return Status::ok;
}

Listing::Listing(uint64_t id, Bytes memory) : id_(id) {
  auto listed = std::make_shared<Listed>();
  listed->memory = memory;
  const std::lock_guard lock(directory().mutex);
  directory().entries.emplace(id, std::move(listed));
}

Listing::~Listing() {
  std::unique_lock lock(directory().mutex);
  const auto entry = directory().entries.extract(id_);
  lock.unlock();
  const std::lock_guard unused(entry.mapped()->in_use);
  entry.mapped()->withdrawn = true;
}

Status Listing::copy(Direction direction, uint64_t id, uint64_t offset, Bytes local) {
  std::unique_lock lock(directory().mutex);
  const auto found = directory().entries.find(id);
  if (found == directory().entries.end()) return Status::stale;
  const std::shared_ptr<Listed> listed = found->second;
  lock.unlock();

  const std::shared_lock in_use(listed->in_use);
  if (listed->withdrawn) return Status::stale;
  if (!lies_within(offset, local.size(), listed->memory.size())) return Status::denied;
  std::byte* remote = listed->memory.data() + offset;
  // Workers that share into one place have nothing to copy.
  if (remote == local.data()) return Status::ok;
  const bool is_get = direction == Direction::get;
  std::memmove(is_get ? local.data() : remote, is_get ? remote : local.data(), local.size());
  return Status::ok;
}

}  // namespace urnic::zerocopy::detail
