// A hash table that is spread over all ranks. Its owners run no code of their own for it: atomics
// claim slots and count, puts store values, and gets look them up.
//   urnic run -n 4 -- build/release/examples/kv
#include <cstdio>
#include <optional>
#include <urnic/zerocopy.hpp>

namespace zc = urnic::zerocopy;

namespace {

constexpr uint64_t keys_per_rank = 40;
constexpr uint64_t slots_per_rank = 2 * keys_per_rank;

struct Slot {
  uint64_t key;  // 0 while the slot is free.
  uint64_t value;
};

struct Shard {
  uint64_t count;  // Rank 0 counts for the whole table.
  std::array<Slot, slots_per_rank> slots;
};

class Table {
 public:
  explicit Table(zc::Node& node)
      : node_(node), region_(node.region(zc::bytes_of(own_))), shards_(node.size()) {
    shards_[node.rank()] = region_.remote();
    for (zc::Rank owner = 0; owner < node.size(); ++owner) {
      node.share(owner, zc::bytes_of(shards_[owner])).value();
    }
  }

  void insert(uint64_t key, uint64_t value) {
    uint64_t index = home_of(key);
    while (node_.compare_exchange(slot(index).slice(0, 8), 0, key).value().previous != 0) ++index;
    node_.put(slot(index).slice(offsetof(Slot, value), 8), zc::bytes_of(value)).value();
    node_.fetch_add(counter(), 1).value();
  }

  std::optional<uint64_t> find(uint64_t key) {
    for (uint64_t index = home_of(key);; ++index) {
      Slot& found = scratch_.as<Slot>().front();
      node_.get(slot(index), scratch_).value();
      if (found.key == key) return found.value;
      if (found.key == 0) return std::nullopt;
    }
  }

  uint64_t count() { return node_.fetch_add(counter(), 0).value().previous; }

 private:
  static uint64_t home_of(uint64_t key) { return key * 0x9e3779b97f4a7c15 >> 32; }
  zc::RemoteSlice counter() const { return shards_[0].slice(offsetof(Shard, count), 8); }
  zc::RemoteSlice slot(uint64_t index) const {
    const zc::RemoteSlice& shard = shards_[index / slots_per_rank % shards_.size()];
    return shard.slice(offsetof(Shard, slots) + index % slots_per_rank * sizeof(Slot),
                       sizeof(Slot));
  }

  zc::Node& node_;
  Shard own_{};
  zc::Region region_;
  zc::Region scratch_ = node_.allocate(sizeof(Slot));
  std::vector<zc::RemoteSlice> shards_;
};

}  // namespace

int main() try {
  zc::Node node = zc::Node::join();
  Table table(node);
  const uint64_t keys = keys_per_rank * node.size();
  for (uint64_t key = node.rank() + 1; key <= keys; key += node.size())
    table.insert(key, key * key);
  node.barrier().value();

  bool is_right = table.count() == keys && !table.find(keys + 1);
  for (uint64_t key = 1; key <= keys; ++key) is_right &= table.find(key) == key * key;
  // A shard must not be destroyed while another rank still reads it.
  node.barrier().value();

  std::printf("rank %d looked up %zu keys: %s\n", node.rank(), size_t{keys},
              is_right ? "ok" : "WRONG");
  return is_right ? 0 : 1;
} catch (const zc::Error& error) {
  std::fprintf(stderr, "kv: %s\n", error.what());
  return 1;
}
