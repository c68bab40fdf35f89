#include "zerocopy/protocols/active_message.hpp"

#include "urnic/zerocopy/call.hpp"

namespace urnic::zerocopy::detail {
namespace {

// The header is followed by the arguments, and for each part by its size and its bytes or grant.
struct MessageHeader {
  uint32_t handler;
  uint32_t argument_bytes;
  uint32_t parts;
  ModeField mode;
};

constexpr uint64_t rendezvous_bit = uint64_t{1} << 63;
// This limit keeps the sum of a message's sizes from overflowing.
constexpr uint64_t max_part_bytes = uint64_t{1} << 48;

static_assert(max_buffers * (sizeof(uint64_t) + sizeof(Grant)) + max_eager_bytes +
                  2 * max_argument_bytes <
              max_message_bytes);

}  // namespace

ActiveMessage ActiveMessage::pack(uint32_t handler, ConstBytes arguments,
                                  const std::vector<Buffer>& buffers, size_t eager_bytes) {
  ActiveMessage payload{.handler = handler, .arguments = to_vector(arguments)};
  for (const Buffer& buffer : buffers) {
    const size_t size = buffer.memory.size();
    Part& part = payload.parts.emplace_back(Part{size, size > eager_bytes});
    if (part.is_rendezvous) continue;
    append(part.bytes, buffer.memory);
    eager_bytes -= size;
  }
  return payload;
}

ActiveMessage ActiveMessage::decode(Reader& reader) {
  const auto header = reader.read<MessageHeader>();
  if (header.parts > max_buffers || header.argument_bytes > max_argument_bytes) throw Malformed{};
  ActiveMessage payload{.handler = header.handler, .mode = header.mode};
  append(payload.arguments, reader.take(header.argument_bytes));
  payload.parts.resize(header.parts);
  for (Part& part : payload.parts) {
    const auto word = reader.read<uint64_t>();
    part.size = word & ~rendezvous_bit;
    part.is_rendezvous = (word & rendezvous_bit) != 0;
    if (part.size > max_part_bytes) throw Malformed{};
    if (part.is_rendezvous) {
      part.grant = reader.read<Grant>();
    } else {
      append(part.bytes, reader.take(part.size));
    }
  }
  return payload;
}

std::vector<std::byte> ActiveMessage::encode() const {
  std::vector<std::byte> bytes;
  append(bytes, raw_bytes(MessageHeader{handler, static_cast<uint32_t>(arguments.size()),
                                        static_cast<uint32_t>(parts.size()), mode}));
  append(bytes, arguments);
  for (const Part& part : parts) {
    append(bytes, raw_bytes(uint64_t{part.size | (part.is_rendezvous ? rendezvous_bit : 0)}));
    append(bytes, part.is_rendezvous ? raw_bytes(part.grant) : part.bytes);
  }
  return bytes;
}

size_t ActiveMessage::total_bytes() const {
  size_t total = 0;
  for (const Part& part : parts) total += part.size;
  return total;
}

size_t ActiveMessage::rendezvous_bytes() const {
  size_t total = 0;
  for (const Part& part : parts) total += part.is_rendezvous ? part.size : 0;
  return total;
}

void ActiveMessage::unpack(const std::vector<Buffer>& buffers) const {
  for (size_t index = 0; index < parts.size(); ++index) {
    assert(buffers.at(index).memory.size() == parts[index].size);
    copy_bytes(buffers[index].memory.data(), parts[index].bytes);
  }
}

Status ActiveMessage::prepare(Core& core, Rank peer, std::vector<Buffer>& buffers) {
  mode = core.network.mode_for(peer);
  for (size_t index = 0; index < parts.size(); ++index) {
    if (!parts[index].is_rendezvous) continue;
    if (const Status status = core.prepare(buffers[index], peer, mode); status != Status::ok) {
      return status;
    }
  }
  return Status::ok;
}

}  // namespace urnic::zerocopy::detail
