// The part of a program whose instructions callgrind counts, in all its threads.
#pragma once

#include <valgrind/callgrind.h>

#include <iostream>

namespace urnic::test {

inline constexpr int batch_size = 32;

// Runs `batch`, which does `batch_size` operations, many times. Prints how many were counted.
template <typename Batch>
void count_instructions(Batch batch) {
  constexpr int batches = 2000;
  for (int warm = 0; warm < batches; ++warm) batch();
  CALLGRIND_START_INSTRUMENTATION;
  for (int done = 0; done < batches; ++done) batch();
  CALLGRIND_STOP_INSTRUMENTATION;
  std::cout << "operations: " << batches * batch_size << '\n';
}

}  // namespace urnic::test
