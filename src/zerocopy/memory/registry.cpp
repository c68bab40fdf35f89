#include "zerocopy/memory/registry.hpp"

#include <algorithm>

namespace urnic::zerocopy::detail {
namespace {

uintptr_t start_of(ConstBytes memory) { return reinterpret_cast<uintptr_t>(memory.data()); }
uintptr_t end_of(ConstBytes memory) { return start_of(memory) + memory.size(); }

[[noreturn]] void throw_unregistrable(size_t bytes) {
  const int error = errno;
  const std::string action = "register " + std::to_string(bytes) + " bytes";
  errno = error;
  throw Error(Status::no_memory, cannot(action) + (error == ENOMEM ? " (see ulimit -l)" : ""));
}

}  // namespace

Pool::Pool(const Adapters& adapters, size_t bytes) : lines_(bytes == 0 ? 0 : lines_for(bytes)) {
  if (lines_.empty()) return;
  const ConstBytes memory = std::as_bytes(std::span(lines_));
  std::optional<Mrs> mrs = adapters.register_memory(memory, true);
  if (!mrs) throw_unregistrable(memory.size());
  pin_ = std::make_shared<PinnedMr>(PinnedMr{std::move(*mrs), memory, true});
  free_.emplace(0, lines_.size());
}

Bytes Pool::allocate(size_t bytes) {
  const size_t wanted = lines_for(bytes);
  const auto gap = std::ranges::find_if(free_, [&](auto& one) { return one.second >= wanted; });
  if (gap == free_.end()) {
    throw Error(Status::no_memory, "the pool of " + std::to_string(lines_.size() * line_bytes) +
                                       " bytes (Options::pool_bytes) has no room for " +
                                       std::to_string(bytes) + " more");
  }
  const auto [first, count] = *gap;
  free_.erase(gap);
  if (count > wanted) free_.emplace(first + wanted, count - wanted);
  return std::as_writable_bytes(std::span(lines_).subspan(first)).first(bytes);
}

void Pool::free(Bytes block) {
  const size_t first = (start_of(block) - start_of(pin_->memory)) / line_bytes;
  assert(first < lines_.size() && !free_.contains(first));
  const auto gap = free_.emplace(first, lines_for(block.size())).first;
  const auto join_next = [this](auto before) {
    const auto after = std::next(before);
    if (after == free_.end() || before->first + before->second != after->first) return;
    before->second += after->second;
    free_.erase(after);
  };
  join_next(gap);
  if (gap != free_.begin()) join_next(std::prev(gap));
}

Registry::Registry(const Adapters& adapters, const Options& options)
    : adapters_(adapters), options_(options), pool_(adapters, options.pool_bytes) {}

uint64_t Registry::add(Bytes memory, bool writable, RegionOptions options) {
  auto region = std::make_shared<RegionState>(RegionState{memory, writable, options});
  if (options.registration == Registration::now && !memory.empty() && !register_region(*region)) {
    throw_unregistrable(memory.size());
  }
  return regions_.emplace(unique_id(), std::move(region)).first->first;
}

std::pair<uint64_t, Bytes> Registry::allocate(size_t bytes) {
  const Bytes block = pool_.allocate(bytes);
  const std::shared_ptr<RegionState> region(
      new RegionState{block, true, {}, pool_.pin(), pool_.pin()}, [this](RegionState* ended) {
        pool_.free(ended->memory);
        delete ended;
      });
  return {regions_.emplace(unique_id(), region).first->first, block};
}

Buffer Registry::buffer(Bytes memory, bool writable, uint64_t region) const {
  if (region == 0) return {memory, writable};
  if (last_found_ == nullptr || last_found_->first != region) {
    const auto found = regions_.find(region);
    if (found == regions_.end()) return {memory, writable};
    last_found_ = &*found;
  }
  return {memory, writable, last_found_->second};
}

void Registry::remove(uint64_t region) {
  last_found_ = nullptr;
  regions_.erase(region);
}

Buffer Registry::whole(uint64_t region) const {
  const std::shared_ptr<RegionState>& state = regions_.at(region);
  return {state->memory, state->writable, state};
}

bool Registry::register_region(RegionState& region) {
  const bool caches = region.options.retention == Retention::cache;
  region.current = region.kept = find_or_register(region.memory, region.writable, caches);
  return region.kept != nullptr;
}

void Registry::pin_if_registered(Buffer& buffer) {
  if (buffer.pin || !buffer.region) return;
  buffer.pin = buffer.region->current.lock();
  if (buffer.region->options.retention == Retention::release) buffer.region->kept.reset();
}

Status Registry::pin(Buffer& buffer) {
  pin_if_registered(buffer);
  if (buffer.pin || buffer.memory.empty()) return Status::ok;
  if (!buffer.region) {
    buffer.pin = find_or_register(buffer.memory, buffer.writable, false);
  } else if (buffer.region->options.registration == Registration::never) {
    return Status::unregistered;
  } else if (register_region(*buffer.region)) {
    pin_if_registered(buffer);
  }
  return buffer.pin ? Status::ok : Status::no_memory;
}

Pin Registry::pin_own(Bytes memory) const {
  std::optional<Mrs> mrs = adapters_.register_memory(memory, true);
  return mrs ? std::make_shared<PinnedMr>(PinnedMr{std::move(*mrs), memory, true}) : nullptr;
}

Pin Registry::find_or_register(ConstBytes memory, bool writable, bool caches) {
  const auto hit = std::ranges::find_if(cache_, [&](const Pin& cached) {
    return start_of(cached->memory) <= start_of(memory) &&
           end_of(memory) <= end_of(cached->memory) && (cached->writable || !writable);
  });
  if (hit != cache_.end()) {
    cache_.splice(cache_.begin(), cache_, hit);
    return cache_.front();
  }

  std::optional<Mrs> mrs = adapters_.register_memory(memory, writable);
  if (!mrs && errno == ENOMEM && !cache_.empty()) {
    // The cache may be what fills the limit on locked memory.
    cache_.clear();
    cached_bytes_ = 0;
    mrs = adapters_.register_memory(memory, writable);
  }
  if (!mrs) return nullptr;
  ++registrations_;
  Pin pin(new PinnedMr{std::move(*mrs), memory, writable}, [this](const PinnedMr* unused) {
    --registrations_;
    delete unused;
  });
  if (!caches || memory.size() > options_.cache_bytes) return pin;

  cache_.push_front(pin);
  cached_bytes_ += memory.size();
  while (cache_.size() > options_.cache_entries || cached_bytes_ > options_.cache_bytes) {
    assert(!cache_.empty());
    cached_bytes_ -= cache_.back()->memory.size();
    cache_.pop_back();
  }
  return pin;
}

void Registry::invalidate(ConstBytes memory) {
  cache_.remove_if([&](const Pin& cached) {
    const bool overlaps =
        start_of(cached->memory) < end_of(memory) && start_of(memory) < end_of(cached->memory);
    if (overlaps) cached_bytes_ -= cached->memory.size();
    return overlaps;
  });
}

}  // namespace urnic::zerocopy::detail
