// The part of the responder that matches a SEND's tag with the buffers of a tag-matching SRQ.
#include "adapter/core/queue_pair.hpp"
#include "adapter/core/rendezvous.hpp"

namespace urnic::core {

// The data comes later, with a completion of its own.
void Responder::announce_match() {
  ibv_wc wc{};
  wc.wr_id = receive_.wr_id;
  wc.opcode = IBV_WC_TM_RECV;
  wc.wc_flags = IBV_WC_TM_MATCH;
  qp_.complete(*qp_.receive_cq(), wc, false);
  qp_.receive_cq()->describe_match(tagging_.match);
}

Failure Responder::match_and_place(const Request& request, Position position, ConstBytes payload) {
  if (request.operation != Operation::send || !opens_message(position) || in_message_)
    return place(request, position, payload);
  ibv_tmh header{};
  if (payload.size() >= sizeof header) std::memcpy(&header, payload.data(), sizeof header);
  tagging_ = {};
  if (header.opcode != IBV_TMH_EAGER && header.opcode != IBV_TMH_RNDV)
    return place(request, position, payload);

  ReceiveQueue& receives = *qp_.receives();
  tagging_.opcode = IBV_WC_TM_RECV;
  if (has_receive_ || !receives.take_tagged(be64toh(header.tag), receive_)) {
    if (!has_receive_ && receives.size() == 0) return Failure::no_receive;
    if (receives.tags->count_unexpected()) tagging_.flags = IBV_WC_TM_SYNC_REQ;
    return place(request, position, payload);
  }

  tagging_.flags = IBV_WC_TM_MATCH | IBV_WC_TM_DATA_VALID;
  tagging_.match = {be64toh(header.tag), be32toh(header.app_ctx)};
  if (header.opcode == IBV_TMH_EAGER) {
    payload = payload.subspan(sizeof header);
  } else if (qp_.rendezvous() != nullptr && qp_.rendezvous()->start(qp_, receive_, payload)) {
    qp_.nic().notify(&QueueObserver::on_access, qp_, Operation::send,
                     static_cast<uint32_t>(payload.size()));
    announce_match();
    return Failure::none;
  } else {
    tagging_.status = IBV_WC_TM_RNDV_INCOMPLETE;
  }
  has_receive_ = true;
  if (!closes_message(position)) {
    announce_match();
    tagging_.flags = IBV_WC_TM_DATA_VALID;
  }
  return place(request, position, payload);
}

}  // namespace urnic::core
