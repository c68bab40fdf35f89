// The tagged buffers of a tag-matching SRQ, in the order in which they were added.
//
// The program matches unexpected messages itself. A buffer that it adds while it has not seen them
// all may belong to one of those, so that buffer matches nothing until the two counts agree.
#pragma once

#include <infiniband/verbs.h>

#include <list>
#include <optional>
#include <vector>

namespace urnic::core {

struct TaggedBuffer {
  uint64_t tag = 0;
  uint64_t mask = 0;
  uint64_t wr_id = 0;
  std::vector<ibv_sge> sges;
  uint32_t handle = 0;

  // It is apart from the positions of the queue's plain receives.
  uint64_t position() const { return uint64_t{1} << 63 | handle; }
};

class TagList {
 public:
  explicit TagList(uint32_t capacity) : capacity_(capacity) {}

  const std::list<TaggedBuffer>& buffers() const { return buffers_; }
  // Gives the buffer its handle. Refuses with ENOMEM if the list is full.
  const TaggedBuffer& add(TaggedBuffer buffer);
  // Returns false if a message has taken the buffer.
  bool remove(uint32_t handle);
  // Takes the oldest buffer that matches.
  std::optional<TaggedBuffer> take(uint64_t tag);

  // Returns whether the program is so far behind that it should report its count.
  bool count_unexpected();
  void report_handled(uint32_t unexpected);
  bool is_in_step() const { return unexpected_ == handled_; }

 private:
  uint32_t capacity_;
  std::list<TaggedBuffer> buffers_;
  size_t active_ = 0;  // So many of the oldest may match.
  uint32_t unexpected_ = 0;
  uint32_t handled_ = 0;
  uint32_t next_handle_ = 0;
};

}  // namespace urnic::core
