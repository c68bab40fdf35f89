#include "fuzz/input.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  urnic::fuzz::fuzz(urnic::fuzz::Input(std::as_bytes(std::span(data, size))));
  return 0;
}
