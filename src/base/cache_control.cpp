#include "base/cache_control.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <array>

namespace urnic::base {

#if defined(__x86_64__)

bool can_evict() {
  static const bool has_clflushopt = [] {
    std::array<unsigned, 4> words{};
    auto& [eax, ebx, ecx, edx] = words;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (ebx & bit_CLFLUSHOPT) != 0;
  }();
  return has_clflushopt;
}

void evict(ConstBytes bytes) {
  for (size_t offset = 0; offset < bytes.size(); offset += cache_line_bytes)
    asm volatile("clflushopt %0" : : "m"(bytes[offset]));
}

#else

bool can_evict() { return false; }
void evict(ConstBytes /*bytes*/) {}

#endif

}  // namespace urnic::base
