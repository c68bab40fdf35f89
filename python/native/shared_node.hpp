// A node that several Python threads share, and that keeps each operation's buffers until its end.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "view.hpp"

namespace urnic::python {

// The GIL is released while the node's lock is awaited or held, and no Python code runs under that.
class SharedNode {
 public:
  // The Python objects of one operation.
  struct Held {
    py::object pending;
    std::vector<View> views{};
  };

  explicit SharedNode(zc::Node node);
  SharedNode(const SharedNode&) = delete;
  ~SharedNode() { close(); }

  template <typename Action>
  auto locked(const Action& action) {
    const py::gil_scoped_release released;
    const std::unique_lock lock = take_lock();
    return action(node_);
  }

  // Each adds a view to `held`. Memory that lies in a region uses that region's registration.
  zc::ConstSlice source(Held& held, py::handle object) const;
  zc::Slice destination(Held& held, py::handle object) const;

  // `begin` starts the operation. Returns the number by which `cancel` names it.
  template <typename Begin>
  uint64_t start(Held held, const Begin& begin) {
    const uint64_t number = ++last_number_;
    held_.emplace(number, std::move(held));
    try {
      locked([&](zc::Node& node) { watch(number, begin(node)); });
    } catch (...) {
      held_.erase(number);
      throw;
    }
    return number;
  }
  // Without a time it cancels at once.
  void cancel(uint64_t number, std::optional<zc::Clock::duration> after);

  // Waits up to `time`, and sets `_outcome` on what has completed. Returns those, and the events.
  py::tuple poll(zc::Clock::duration time);
  void close();

  // Returns the number by which the region is named.
  uint64_t add_region(py::handle object);
  zc::RemoteSlice remote(uint64_t region);
  void remove_region(uint64_t region);

 private:
  struct Outcome {
    uint64_t number;
    zc::Result result;
    uint64_t tag = 0;
    uint64_t previous = 0;
  };

  struct Region {
    View view;
    zc::Region writable{};
    zc::ConstRegion constant{};
  };

  template <typename Kind>
  void watch(uint64_t number, const zc::Pending<Kind>& pending) {
    pending.then([this, number](const Kind& result) {
      Outcome& outcome = outcomes_.emplace_back(Outcome{number, result});
      if constexpr (std::is_same_v<Kind, zc::Received>) {
        outcome.tag = result.tag;
        outcome.result.bytes = result.size;
      }
      if constexpr (std::is_same_v<Kind, zc::Fetched>) outcome.previous = result.previous;
      cancellers_.erase(number);
    });
    cancellers_.emplace(number, [pending](std::optional<zc::Clock::duration> after) {
      after ? void(pending.within(*after)) : pending.cancel();
    });
  }

  std::unique_lock<std::mutex> take_lock();
  const Region* region_around(std::span<std::byte> bytes) const;

  // The GIL guards these.
  uint64_t last_number_ = 0;
  std::unordered_map<uint64_t, Held> held_;
  std::unordered_map<uint64_t, std::shared_ptr<Region>> regions_;
  std::multimap<const std::byte*, const Region*> by_address_;

  std::atomic<int> wanting_lock_ = 0;
  std::mutex mutex_;  // It guards the rest.
  std::unordered_map<uint64_t, std::function<void(std::optional<zc::Clock::duration>)>> cancellers_;
  std::vector<Outcome> outcomes_;
  std::vector<zc::PeerEvent> events_;
  zc::Node node_;
};

}  // namespace urnic::python
