#include "shared_node.hpp"

namespace urnic::python {

SharedNode::SharedNode(zc::Node node) : node_(std::move(node)) {
  node_.on_peer([this](const zc::PeerEvent& event) { events_.push_back(event); });
}

// A thread that waits for the network holds the lock, and gives it up when it is woken.
std::unique_lock<std::mutex> SharedNode::take_lock() {
  std::unique_lock lock(mutex_, std::try_to_lock);
  if (lock) return lock;
  ++wanting_lock_;
  node_.wake();
  lock.lock();
  --wanting_lock_;
  return lock;
}

const SharedNode::Region* SharedNode::region_around(std::span<std::byte> bytes) const {
  const auto after = by_address_.upper_bound(bytes.data());
  if (after == by_address_.begin()) return nullptr;
  const Region* region = std::prev(after)->second;
  const std::span<std::byte> whole = region->view.bytes();
  return std::less_equal()(bytes.data() + bytes.size(), whole.data() + whole.size()) ? region
                                                                                     : nullptr;
}

zc::ConstSlice SharedNode::source(Held& held, py::handle object) const {
  const std::span<std::byte> bytes = held.views.emplace_back(object, Use::read).bytes();
  const Region* region = region_around(bytes);
  if (region == nullptr) return bytes;
  const size_t offset = bytes.data() - region->view.bytes().data();
  if (region->view.is_writable()) return region->writable.slice(offset, bytes.size());
  return region->constant.slice(offset, bytes.size());
}

zc::Slice SharedNode::destination(Held& held, py::handle object) const {
  const std::span<std::byte> bytes = held.views.emplace_back(object, Use::write).bytes();
  const Region* region = region_around(bytes);
  if (region == nullptr || !region->view.is_writable()) return bytes;
  return region->writable.slice(bytes.data() - region->view.bytes().data(), bytes.size());
}

void SharedNode::cancel(uint64_t number, std::optional<zc::Clock::duration> after) {
  locked([&](zc::Node&) {
    if (const auto found = cancellers_.find(number); found != cancellers_.end())
      found->second(after);
  });
}

py::tuple SharedNode::poll(zc::Clock::duration time) {
  std::vector<Outcome> outcomes;
  std::vector<zc::PeerEvent> events;
  locked([&](zc::Node& node) {
    const bool waits = time > time.zero() && wanting_lock_ == 0 && outcomes_.empty();
    waits ? node.progress_for(time) : node.progress();
    outcomes.swap(outcomes_);
    events.swap(events_);
  });
  py::list completed;
  for (const Outcome& outcome : outcomes) {
    const Held held = std::move(held_.extract(outcome.number).mapped());
    const zc::Result& result = outcome.result;
    held.pending.attr("_outcome") = py::make_tuple(int(result.status), result.bytes, result.peer,
                                                   outcome.tag, outcome.previous);
    completed.append(held.pending);
  }
  py::list reported;
  for (const zc::PeerEvent& event : events)
    reported.append(py::make_tuple(int(event.kind), event.peer, event.reason));
  return py::make_tuple(completed, reported);
}

void SharedNode::close() {
  locked([](zc::Node& node) { node.close(); });
}

uint64_t SharedNode::add_region(py::handle object) {
  const auto region = std::make_shared<Region>(Region{{object, Use::read}});
  const std::span<std::byte> bytes = region->view.bytes();
  locked([&](zc::Node& node) {
    if (region->view.is_writable()) return void(region->writable = node.region(bytes));
    region->constant = node.const_region(bytes);
  });
  by_address_.emplace(bytes.data(), region.get());
  regions_.emplace(++last_number_, region);
  return last_number_;
}

zc::RemoteSlice SharedNode::remote(uint64_t number) {
  const auto found = regions_.find(number);
  if (found == regions_.end()) throw zc::Error(zc::Status::stale, "the region is closed");
  const std::shared_ptr<Region> region = found->second;
  return locked([&](zc::Node&) {
    return region->view.is_writable() ? region->writable.remote() : region->constant.remote();
  });
}

void SharedNode::remove_region(uint64_t number) {
  const auto entry = regions_.extract(number);
  if (!entry) return;
  Region& region = *entry.mapped();
  auto listed = by_address_.lower_bound(region.view.bytes().data());
  while (listed->second != &region) ++listed;
  by_address_.erase(listed);
  locked([&](zc::Node&) {
    region.writable = {};
    region.constant = {};
  });
}

}  // namespace urnic::python
