#include "tools/view/analysis/packet_account.hpp"

#include "base/text.hpp"
#include "tools/view/model/names.hpp"

namespace urnic::view {

std::string PacketAccount::text() const {
  uint64_t total = 0;
  std::string parts;
  for (const auto& [count, words] : {std::pair{in_operations, "in operations"},
                                     {iwarp_segments, "of iWARP connections"},
                                     {copies, "seen again"},
                                     {without_request, "in answer to no request that was seen"},
                                     {management, "of other management"},
                                     {unknown_opcodes, "with an unknown opcode"},
                                     {beyond_snap_length, "beyond the snap length"},
                                     {pauses, "of flow control"},
                                     {other_traffic, "of other traffic"},
                                     {unreadable, "unreadable"}}) {
    total += count;
    if (count != 0) parts += base::format("{}{} {}", parts.empty() ? "" : ", ", count, words);
  }
  return base::format("the input has {}: {}", counted(total, "packet"), parts);
}

}  // namespace urnic::view
