#include "adapter/transport/direct/engine/channel.hpp"

namespace urnic::direct {

RequestHeader header_of(const Request& request) {
  const unsigned flags = (request.solicited ? RequestHeader::solicited : 0U) |
                         (request.flush.whole_region ? RequestHeader::whole_region : 0U) |
                         unsigned{request.flush.placement} << RequestHeader::placement_shift;
  return {request.address,
          request.length,
          request.rkey,
          request.tag,
          request.srq_number,
          0,
          0,
          request.operation,
          request.tag_kind,
          Position::only,
          static_cast<uint8_t>(flags)};
}

std::optional<Request> request_in(const RequestHeader& header) {
  if (raw(header.operation) >= operation_count || header.tag_kind > Tag::invalidate ||
      header.position > Position::only) {
    return std::nullopt;
  }
  return Request{
      .operation = header.operation,
      .tag_kind = header.tag_kind,
      .solicited = (header.flags & RequestHeader::solicited) != 0,
      .flush = {static_cast<uint8_t>(header.flags >> RequestHeader::placement_shift),
                (header.flags & RequestHeader::whole_region) != 0},
      .tag = header.tag,
      .length = header.length,
      .rkey = header.rkey,
      .srq_number = header.srq_number,
      .address = header.address,
  };
}

}  // namespace urnic::direct
