// IP addresses: parsing them, and finding those that may belong to an adapter.
#pragma once

#include <netinet/in.h>

#include <optional>

#include "zerocopy/base/common.hpp"

namespace urnic::zerocopy::detail {

class Address {
 public:
  Address() = default;
  explicit Address(const sockaddr& socket);

  // Parses "HOST:PORT" or "[HOST]:PORT".
  static Address of_service(std::string_view text);
  static Address of_host(const std::string& host, const std::string& port = "0");

  sockaddr* socket() { return reinterpret_cast<sockaddr*>(&storage_); }
  socklen_t size() const;
  Address without_port() const;
  std::string host_text() const;

 private:
  sockaddr_in6 storage_{};
};

// Returns candidates, best first. `hint` is an address at which peers are known to reach this host.
std::vector<Address> adapter_addresses(const std::optional<Address>& hint);

}  // namespace urnic::zerocopy::detail
