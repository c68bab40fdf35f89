// The layers of a frame. A tunnel leads from the network layer back to the link layer.
#pragma once

#include "tools/view/input/dissect.hpp"

namespace urnic::view {

// A frame from some header on.
struct Layer {
  Layer after(size_t bytes) const {
    return {front.subspan(std::min(bytes, front.size())), size - std::min(bytes, size), interface,
            tunnels};
  }

  ConstBytes front;
  size_t size = 0;  // As the enclosing layer states it, which a cut by a switch does not reach.
  uint32_t interface = 0;
  uint8_t tunnels = 0;
};

Dissected dissect_ethernet(const Layer& frame);
// `payload` follows a field that holds `ether_type`.
Dissected dissect_ether_type(uint32_t ether_type, Layer payload);
Dissected dissect_ip(const Layer& packet);

}  // namespace urnic::view
