#include "base/text_file.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#include "base/error.hpp"

namespace urnic::base {

std::string read_all(const Descriptor& file, const std::string& name, size_t max_bytes) {
  std::string text;
  for (std::array<char, 4096> piece; text.size() < max_bytes;) {
    const long size =
        checked(syscall(SYS_read, file.get(), piece.data(), piece.size()), "read " + name);
    if (size == 0) return text;
    text.append(piece.data(), static_cast<size_t>(size));
  }
  refuse(EINVAL, "{} is longer than the limit of {} KiB", name, max_bytes / 1024);
}

std::string without_encoding(std::string text) {
  if (text.starts_with("\xef\xbb\xbf")) return text.substr(3);
  const bool is_little = text.starts_with("\xff\xfe");
  if (!is_little && !text.starts_with("\xfe\xff")) return text;
  std::string narrow;
  for (size_t at = 2; at + 1 < text.size(); at += 2) {
    const char low = text[at + (is_little ? 0 : 1)];
    const bool is_ascii = text[at + (is_little ? 1 : 0)] == '\0' && (low & 0x80) == 0;
    narrow += is_ascii ? low : (low == '\xb5' ? 'u' : '?');
  }
  return narrow;
}

}  // namespace urnic::base
