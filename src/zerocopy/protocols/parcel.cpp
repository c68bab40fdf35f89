#include "zerocopy/protocols/parcel.hpp"

#include "urnic/zerocopy/call.hpp"

namespace urnic::zerocopy::detail {
namespace {

// Followed by the arguments, and for each part by its size and then its bytes or its grant.
struct Head {
  uint32_t handler;
  uint32_t argument_bytes;
  uint32_t parts;
  ModeField mode;
};

constexpr uint64_t lent_bit = uint64_t{1} << 63;
// No sum of sizes can wrap.
constexpr uint64_t max_part_bytes = uint64_t{1} << 48;

static_assert(max_buffers * (sizeof(uint64_t) + sizeof(Grant)) + max_eager_bytes +
                  2 * max_argument_bytes <
              max_message_bytes);

}  // namespace

Parcel Parcel::pack(uint32_t handler, ConstBytes arguments, const std::vector<Buffer>& buffers,
                    size_t eager_bytes) {
  Parcel parcel{.handler = handler, .arguments = to_vector(arguments)};
  for (const Buffer& buffer : buffers) {
    const size_t size = buffer.memory.size();
    Part& part = parcel.parts.emplace_back(Part{size, size > eager_bytes});
    if (part.is_lent) continue;
    append(part.bytes, buffer.memory);
    eager_bytes -= size;
  }
  return parcel;
}

Parcel Parcel::decode(Reader& reader) {
  const auto head = reader.read<Head>();
  if (head.parts > max_buffers || head.argument_bytes > max_argument_bytes) throw Malformed{};
  Parcel parcel{.handler = head.handler, .mode = head.mode};
  append(parcel.arguments, reader.take(head.argument_bytes));
  parcel.parts.resize(head.parts);
  for (Part& part : parcel.parts) {
    const auto word = reader.read<uint64_t>();
    part.size = word & ~lent_bit;
    part.is_lent = (word & lent_bit) != 0;
    if (part.size > max_part_bytes) throw Malformed{};
    if (part.is_lent) {
      part.grant = reader.read<Grant>();
    } else {
      append(part.bytes, reader.take(part.size));
    }
  }
  return parcel;
}

std::vector<std::byte> Parcel::encode() const {
  std::vector<std::byte> bytes;
  append(bytes, raw_bytes(Head{handler, static_cast<uint32_t>(arguments.size()),
                               static_cast<uint32_t>(parts.size()), mode}));
  append(bytes, arguments);
  for (const Part& part : parts) {
    append(bytes, raw_bytes(uint64_t{part.size | (part.is_lent ? lent_bit : 0)}));
    append(bytes, part.is_lent ? raw_bytes(part.grant) : part.bytes);
  }
  return bytes;
}

size_t Parcel::total_bytes() const {
  size_t total = 0;
  for (const Part& part : parts) total += part.size;
  return total;
}

size_t Parcel::lent_bytes() const {
  size_t total = 0;
  for (const Part& part : parts) total += part.is_lent ? part.size : 0;
  return total;
}

void Parcel::unpack(const std::vector<Buffer>& buffers) const {
  for (size_t index = 0; index < parts.size(); ++index) {
    copy_bytes(buffers[index].memory.data(), parts[index].bytes);
  }
}

Status Parcel::prepare(Core& core, Rank peer, std::vector<Buffer>& buffers) {
  mode = core.network.mode_for(peer);
  for (size_t index = 0; index < parts.size(); ++index) {
    if (!parts[index].is_lent) continue;
    if (const Status status = core.prepare(buffers[index], peer, mode); status != Status::ok) {
      return status;
    }
  }
  return Status::ok;
}

}  // namespace urnic::zerocopy::detail
