// A received message that --strict keeps from its buffer until its completion is polled.
#pragma once

#include <vector>

#include "adapter/core/key_entry.hpp"

namespace urnic::core {

struct LateBytes {
  const KeyView* keys;
  Domain domain;
  std::vector<ibv_sge> sges;
  std::vector<std::byte> bytes;

  Failure land() const {
    Segments target;
    if (failed(
            keys->translate_local(domain, IBV_ACCESS_LOCAL_WRITE, sges, 0, bytes.size(), target))) {
      return Failure::receive_key_refused;
    }
    return dma::scatter(bytes, target) ? Failure::none : Failure::receive_memory_gone;
  }
};

}  // namespace urnic::core
