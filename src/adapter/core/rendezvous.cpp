#include "adapter/core/rendezvous.hpp"

#include "adapter/core/queue_pair.hpp"

namespace urnic::core {

Rendezvous::Rendezvous(base::Scheduler& scheduler)
    : cq_(scheduler, *this, depth, false), task_(scheduler, [this] { run(); }) {}

bool Rendezvous::start(QueuePair& qp, const RecvWqe& buffer, ConstBytes request) {
  Transfer transfer{.wr_id = buffer.wr_id};
  if (request.size() < sizeof(Headers) || request.size() > limits::rendezvous_header_bytes)
    return false;
  std::memcpy(&transfer.headers, request.data(), sizeof(Headers));
  uint32_t left = be32toh(transfer.headers.source.len);
  if (left > buffer.capacity || buffer.queue->domain() != qp.domain()) return false;
  for (ibv_sge sge : buffer.sges()) {
    sge.length = std::min(sge.length, left);
    left -= sge.length;
    transfer.sges.push_back(sge);
  }
  qp_ = &qp;
  transfers_.push_back(std::move(transfer));
  task_.schedule();
  return true;
}

void Rendezvous::clear() {
  transfers_.clear();
  reading_ = posted_ = 0;
}

void Rendezvous::post(const Request& request, std::span<const ibv_sge> sges) {
  SendQueue& sends = qp_->sends();
  SendWqe& wqe = sends.stage(0);
  wqe.work = request;
  wqe.signalled = true;
  sends.attach(wqe, sges, request.operation == Operation::send);
  sends.keep_staged();
  ++posted_;
  sends.commit();
}

void Rendezvous::finish_oldest(const ibv_wc& read) {
  Transfer& transfer = transfers_.front();
  ibv_wc wc = read;
  wc.wr_id = transfer.wr_id;
  wc.opcode = IBV_WC_TM_RECV;
  if (read.status == IBV_WC_SUCCESS) {
    wc.wc_flags = IBV_WC_TM_DATA_VALID;
    transfer.headers.tagging.opcode = IBV_TMH_FIN;
    post({}, std::array{ibv_sge{address_of(&transfer.headers), sizeof(Headers), 0}});
  }
  qp_->complete(*qp_->receive_cq(), wc, false);
  transfers_.pop_front();
  --reading_;
}

void Rendezvous::run() {
  while (!cq_.empty()) {
    const ibv_wc wc = cq_.pop().wc;
    --posted_;
    if (wc.opcode == IBV_WC_RDMA_READ) finish_oldest(wc);
  }
  cq_.arm(false);
  while (reading_ < transfers_.size() && posted_ < depth) {
    const Transfer& transfer = transfers_[reading_++];
    post({.operation = Operation::read,
          .rkey = Key{be32toh(transfer.headers.source.rkey)},
          .address = be64toh(transfer.headers.source.va)},
         transfer.sges);
  }
}

}  // namespace urnic::core
