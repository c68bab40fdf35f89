// Reading the small text files that users write, and those of /proc.
#pragma once

#include <string>

#include "base/descriptor.hpp"

namespace urnic::base {

// Refuses a file of `max_bytes` or more. Errors call it `name`.
std::string read_all(const Descriptor& file, const std::string& name, size_t max_bytes);

// Removes the byte-order mark and the UTF-16 with which Windows saves text. Of UTF-16, the micro
// sign becomes 'u', and anything else beyond ASCII '?'.
std::string without_encoding(std::string text);

}  // namespace urnic::base
