// Which function of the calling thread owns a buffer on its stack.
#pragma once

#include <pthread.h>

#include <cstdint>

namespace urnic::trace {

// One call of a function. All zeroes is none.
struct StackFrame {
  pthread_t thread{};
  uint64_t end = 0;
  uint64_t return_address = 0;

  // False unless the calling thread is the frame's, and can show it.
  bool has_returned() const;
};

bool is_on_own_stack(uint64_t address);

// The frame that holds `address`, if that is on the calling thread's stack.
StackFrame frame_holding(uint64_t address);

// Whether `address` is on the calling thread's stack, beyond every frame of the program.
bool is_beyond_frames(uint64_t address);

}  // namespace urnic::trace
