#include "adapter/core/tag_list.hpp"

#include "base/error.hpp"

namespace urnic::core {

const TaggedBuffer& TagList::add(TaggedBuffer buffer) {
  if (buffers_.size() == capacity_) {
    base::refuse(ENOMEM, "the SRQ holds {} tagged buffers, which is its max_num_tags", capacity_);
  }
  buffer.handle = next_handle_++;
  buffers_.push_back(std::move(buffer));
  if (is_in_step()) active_ = buffers_.size();
  return buffers_.back();
}

bool TagList::remove(uint32_t handle) {
  size_t place = 0;
  for (auto buffer = buffers_.begin(); buffer != buffers_.end(); ++buffer, ++place) {
    if (buffer->handle != handle) continue;
    if (place < active_) --active_;
    buffers_.erase(buffer);
    return true;
  }
  return false;
}

std::optional<TaggedBuffer> TagList::take(uint64_t tag) {
  auto buffer = buffers_.begin();
  for (size_t place = 0; place < active_; ++buffer, ++place) {
    if ((tag & buffer->mask) != buffer->tag) continue;
    TaggedBuffer taken = std::move(*buffer);
    buffers_.erase(buffer);
    --active_;
    return taken;
  }
  return std::nullopt;
}

bool TagList::count_unexpected() {
  constexpr uint32_t max_lag = 0x3fff;  // As on mlx5.
  return ++unexpected_ - handled_ > max_lag;
}

void TagList::report_handled(uint32_t unexpected) {
  handled_ = unexpected;
  if (is_in_step()) active_ = buffers_.size();
}

}  // namespace urnic::core
