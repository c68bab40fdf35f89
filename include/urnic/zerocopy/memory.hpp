// Regions of memory, slices of them, and the values that name them to other ranks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>

#include "urnic/zerocopy/result.hpp"

namespace urnic::zerocopy {

class Node;

enum class Registration : std::uint8_t {
  now,
  on_demand,  // When a transfer first needs the network.
  never,      // A transfer that needs the network fails.
};

enum class Retention : std::uint8_t {
  keep,     // Registered until the region is destroyed.
  release,  // Registered until the end of the transfer.
  cache,    // Registered beyond the region's life, until eviction or Node::invalidate.
};

struct RegionOptions {
  Registration registration = Registration::now;
  Retention retention = Retention::keep;
};

namespace detail {

class Engine;

void check_range(std::size_t offset, std::size_t size, std::size_t whole);
void check_view(const void* data, std::size_t size, std::size_t item, std::size_t alignment);

template <typename Range>
using ItemOf = std::remove_pointer_t<decltype(std::ranges::data(std::declval<Range&>()))>;

template <typename Item, typename Byte>
concept ViewableAs = std::is_trivially_copyable_v<Item> &&
    (std::is_const_v<Byte> || !std::is_const_v<Item>);

// A temporary range would be destroyed before the transfer, unless it is only a view.
template <typename Range>
concept NonDangling = std::is_lvalue_reference_v<Range> ||
    std::ranges::enable_borrowed_range<std::remove_cvref_t<Range>>;

}  // namespace detail

// Names bytes of another rank. It is a plain value without addresses, so any message can carry it.
class RemoteSlice {
 public:
  RemoteSlice() = default;

  Rank owner() const { return owner_; }
  std::size_t size() const { return size_; }

  RemoteSlice slice(std::size_t offset, std::size_t size) const {
    detail::check_range(offset, size, size_);
    RemoteSlice part = *this;
    part.offset_ += offset;
    part.size_ = size;
    return part;
  }

  friend bool operator==(const RemoteSlice&, const RemoteSlice&) = default;

 private:
  friend class detail::Engine;

  std::uint32_t version_ = 0;
  Rank owner_ = any_rank;
  std::uint64_t id_ = 0;
  std::uint64_t offset_ = 0;
  std::uint64_t size_ = 0;
};

// A view of local bytes: part of a region, or any contiguous range or C array of plain values.
template <typename Byte>
class BasicSlice {
 public:
  BasicSlice() = default;

  template <detail::NonDangling Range>
  requires std::ranges::contiguous_range<Range> && detail::ViewableAs<detail::ItemOf<Range>, Byte>
  BasicSlice(Range&& range)  // NOLINT(bugprone-forwarding-reference-overload): it is constrained.
      : bytes_(reinterpret_cast<Byte*>(std::ranges::data(range)),
               std::ranges::size(range) * sizeof(detail::ItemOf<Range>)) {}

  operator BasicSlice<const std::byte>() const requires(!std::is_const_v<Byte>) {
    return {bytes_, region_};
  }

  std::span<Byte> bytes() const { return bytes_; }
  std::size_t size() const { return bytes_.size(); }

  BasicSlice slice(std::size_t offset, std::size_t size) const {
    detail::check_range(offset, size, bytes_.size());
    return {bytes_.subspan(offset, size), region_};
  }

  // Views the bytes as items. Throws Error unless their size and alignment fit.
  template <detail::ViewableAs<const std::byte> Item>
  auto as() const {
    using Viewed = std::conditional_t<std::is_const_v<Byte>, const Item, Item>;
    detail::check_view(bytes_.data(), size(), sizeof(Item), alignof(Item));
    return std::span<Viewed>(reinterpret_cast<Viewed*>(bytes_.data()), size() / sizeof(Item));
  }

 private:
  template <typename>
  friend class BasicSlice;
  template <typename>
  friend class BasicRegion;
  friend class detail::Engine;

  BasicSlice(std::span<Byte> bytes, std::uint64_t region) : bytes_(bytes), region_(region) {}

  std::span<Byte> bytes_;
  std::uint64_t region_ = 0;
};

using Slice = BasicSlice<std::byte>;
using ConstSlice = BasicSlice<const std::byte>;

// Makes a slice of the bytes of one plain value.
template <detail::ViewableAs<const std::byte> Value>
auto bytes_of(Value& value) {
  using View = std::conditional_t<std::is_const_v<Value>, ConstSlice, Slice>;
  return View(std::span<Value>(&value, 1));
}

// Memory that a node manages. Destroying it revokes other ranks' access, waits for the transfers
// that they have begun, and deregisters it.
template <typename Byte>
class BasicRegion {
 public:
  BasicRegion() = default;
  BasicRegion(BasicRegion&& other) noexcept { swap(other); }
  BasicRegion& operator=(BasicRegion&& other) noexcept {
    BasicRegion(std::move(other)).swap(*this);
    return *this;
  }
  ~BasicRegion();

  operator BasicSlice<Byte>() const& { return whole_; }
  operator ConstSlice() const& requires(!std::is_const_v<Byte>) { return whole_; }

  std::span<Byte> bytes() const { return whole_.bytes(); }
  std::size_t size() const { return whole_.size(); }
  BasicSlice<Byte> slice(std::size_t offset, std::size_t size) const {
    return whole_.slice(offset, size);
  }
  template <typename Item>
  auto as() const {
    return whole_.template as<Item>();
  }

  bool is_registered() const;

  // Any rank that has the result may access the region many times, with no completion here.
  RemoteSlice remote() const;

 private:
  friend class Node;

  BasicRegion(std::shared_ptr<detail::Engine> engine, std::span<Byte> bytes, std::uint64_t id)
      : engine_(std::move(engine)), whole_(bytes, id) {}

  void swap(BasicRegion& other) noexcept {
    engine_.swap(other.engine_);
    std::swap(whole_, other.whole_);
  }

  std::shared_ptr<detail::Engine> engine_;
  BasicSlice<Byte> whole_;
};

using Region = BasicRegion<std::byte>;
using ConstRegion = BasicRegion<const std::byte>;

}  // namespace urnic::zerocopy
