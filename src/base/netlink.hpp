// Builds netlink messages.
#pragma once

#include <linux/netlink.h>

#include <string_view>
#include <vector>

#include "base/bytes.hpp"

namespace urnic::base {

class NetlinkMessage {
 public:
  // `fixed` is the header of the message's family, which comes before the attributes.
  NetlinkMessage(nlmsghdr header, ConstBytes fixed = {}) {
    append(bytes_of(header));
    append(fixed);
  }

  template <typename Value>
  NetlinkMessage& add(uint16_t type, const Value& value) {
    return add_bytes(type, bytes_of(value));
  }
  NetlinkMessage& add_text(uint16_t type, std::string_view text) {
    std::vector<char> terminated(text.begin(), text.end());
    terminated.push_back('\0');
    return add_bytes(type, std::as_bytes(std::span(terminated)));
  }
  NetlinkMessage& add_bytes(uint16_t type, ConstBytes value) {
    append(bytes_of(nlattr{static_cast<uint16_t>(sizeof(nlattr) + value.size()), type}));
    append(value);
    return *this;
  }
  // Nests all of `inner` but its netlink header.
  NetlinkMessage& nest(uint16_t type, const NetlinkMessage& inner) {
    return add_bytes(type, inner.bytes().subspan(sizeof(nlmsghdr)));
  }

  ConstBytes bytes() const { return bytes_; }

 private:
  void append(ConstBytes more) {
    const size_t start = bytes_.size();
    bytes_.resize(start + round_up(more.size(), NLMSG_ALIGNTO));
    copy_bytes(bytes_.data() + start, more);
    copy_bytes(bytes_.data(), bytes_of(static_cast<uint32_t>(bytes_.size())));
  }

  std::vector<std::byte> bytes_;
};

}  // namespace urnic::base
