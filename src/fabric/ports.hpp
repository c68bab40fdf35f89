// The CM ports that this process has bound. The daemon checks them against other processes' ports.
#pragma once

#include "fabric/membership.hpp"

namespace urnic::fabric {

class Ports {
 public:
  explicit Ports(Membership& membership);
  Ports(const Ports&) = delete;

  uint64_t new_token() { return ++latest_token_; }
  // Takes or changes a binding, and fills in its token and its port.
  void bind(cm::Binding& binding);
  void release(const cm::Binding& binding);
  // Describes the fabric's listeners, for an explanation.
  std::string describe_listeners();

 private:
  struct Bound {
    cm::Binding binding;
    uint32_t index;  // In the shared state's bindings.
  };

  void restore_bindings();
  void publish(uint32_t index, const cm::Binding& binding) const;

  Membership& membership_;
  std::map<uint64_t, Bound> bindings_;
  std::vector<uint32_t> free_indexes_;
  uint64_t latest_token_ = 0;
};

}  // namespace urnic::fabric
