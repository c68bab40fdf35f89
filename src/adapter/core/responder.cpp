#include "adapter/core/responder.hpp"

#include "adapter/core/operations.hpp"
#include "adapter/core/rendezvous.hpp"
#include "adapter/core/short_path.hpp"

namespace urnic::core {

bool refusal_spends_receive(const QueuePair& qp, Failure failure) {
  return failure == Failure::receive_too_small && qp.shares_receives();
}

Responder::Responder(QueuePair& qp)
    : qp_(qp),
      rkeys_(qp.nic().keys, qp.domain()),
      needs_payload_(qp.matches_tags() || qp.forwarder() != nullptr) {}

Failure Responder::choose_source(const Request& request, Source& source) const {
  if (qp_.service() != Service::xrc) {
    source = {qp_.receives(), qp_.receive_cq(), qp_.domain()};
    return Failure::none;
  }
  const XrcTarget* target = qp_.nic().find_xrc_target(qp_.xrc_domain(), request.srq_number);
  if (target == nullptr) return Failure::no_such_srq;
  source = {target->receives, target->cq, target->receives->domain()};
  return Failure::none;
}

Failure Responder::locate(const Request& request, uint32_t rights, uint32_t offset, uint32_t size,
                          Segments& out) const {
  if (!qp_permits(qp_.attributes().qp_access_flags, request.operation))
    return Failure::qp_lacks_right;
  Source source;
  if (const Failure failure = choose_source(request, source); failed(failure)) return failure;
  const Failure failure =
      qp_.nic().keys.translate_remote({source.domain, qp_.number()}, rights, request.rkey,
                                      request.address, request.length, offset, size, out);
  if (qp_.nic().observers != nullptr && !failed(failure)) [[unlikely]]
    qp_.nic().notify(&QueueObserver::on_located, qp_, request, out);
  return failure;
}

Failure Responder::claim_receive(const Source& source) {
  has_receive_ = has_receive_ || source.receives->take(receive_);
  return has_receive_ ? Failure::none : qp_.nic().profile.rules().empty_receive_queue;
}

Failure Responder::locate_in_receive(uint32_t size, Segments& target) {
  Source source;
  if (const Failure failure = choose_source(message_, source); failed(failure)) return failure;
  if (const Failure failure = claim_receive(source); failed(failure)) return failure;
  const uint64_t end = uint64_t{offset_} + size;
  if (end > receive_.capacity || end > limits::message_bytes) return Failure::receive_too_small;
  const Failure failure = qp_.nic().keys.translate_local(
      source.receives->domain(), IBV_ACCESS_LOCAL_WRITE, receive_.sges(), offset_, size, target);
  if (failed(failure)) return Failure::receive_key_refused;
  if (PlacementHook* hook = qp_.nic().placement; hook != nullptr && !qp_.matches_tags())
    hook->redirect(qp_, Operation::send, offset_, size, target);
  return Failure::none;
}

Failure Responder::finish_staged_write() {
  Segments target;
  const Failure failure = locate(message_, IBV_ACCESS_REMOTE_WRITE, 0, message_.length, target);
  if (failed(failure) || message_.length == 0) return failure;
  return qp_.nic().placement->finish_write(qp_, target) ? Failure::none : target_gone();
}

Failure Responder::admit(const Request& request, Position position, uint32_t size,
                         Segments& target) {
  if (opens_message(position) == in_message_) return Failure::malformed_request;
  if (opens_message(position)) {
    message_ = request;
    offset_ = 0;
  }
  if (request.operation != message_.operation) return Failure::malformed_request;
  if (qp_.nic().profile.lacks(request)) return Failure::feature_missing;
  if (request.operation == Operation::send) return locate_in_receive(size, target);

  const uint32_t remaining = message_.length - offset_;
  if (closes_message(position) ? size != remaining : size >= remaining)
    return Failure::malformed_request;
  const Failure failure = locate(message_, IBV_ACCESS_REMOTE_WRITE, offset_, size, target);
  if (!failed(failure) && qp_.nic().placement != nullptr)
    qp_.nic().placement->redirect(qp_, Operation::write, offset_, size, target);
  // A WRITE with immediate data takes its receive at its end, or when its rkey is refused.
  const bool needs_receive =
      failed(failure) ? row_of(failure).nak == Nak::remote_access && is_reliable(qp_.service())
                      : closes_message(position);
  if (!needs_receive || !consumes_receive(request)) return failure;
  Source source;
  choose_source(message_, source);
  const Failure lack = claim_receive(source);
  return failed(failure) ? failure : lack;
}

Failure Responder::commit(const Request& request, Position position, uint32_t size) {
  offset_ += size;
  if (position != Position::middle)
    qp_.nic().notify(&QueueObserver::on_access, qp_, request.operation, offset_);
  in_message_ = !closes_message(position);
  if (in_message_) return Failure::none;
  if (qp_.nic().placement != nullptr && request.operation == Operation::write) {
    if (const Failure failure = finish_staged_write(); failed(failure)) return failure;
  }
  if (!consumes_receive(request)) return Failure::none;

  if (request.tag_kind == Tag::invalidate) {
    Source source;
    choose_source(message_, source);
    const KeyEntry* window = qp_.nic().keys.find(Key{request.tag});
    const bool of_another_qp = window != nullptr && window->bound_qp != qp_.number();
    if (of_another_qp || !qp_.nic().keys.invalidate(source.domain, Key{request.tag}))
      return Failure::bad_remote_invalidate;
  }
  ibv_wc wc{};
  wc.byte_len = offset_;
  wc.src_qp = raw(qp_.peer());
  complete_receive(wc, request);
  return Failure::none;
}

bool Responder::stays_in_shard(const Request& request) const {
  if (!qp_.serves_short() || request.tag_kind == Tag::invalidate) return false;
  return !consumes_receive(request) ||
         (qp_.receive_cq()->takes_plain(1, request.solicited) &&
          (has_receive_ || qp_.receives()->size() > qp_.receives()->limit()));
}

Failure Responder::target_gone() const {
  return message_.operation == Operation::send ? Failure::receive_memory_gone
                                               : Failure::remote_memory_gone;
}

Failure Responder::deliver(const Request& request, Position position, ConstBytes payload) {
  if (!needs_payload_) [[likely]]
    return place(request, position, payload);
  return qp_.matches_tags() ? match_and_place(request, position, payload)
                            : forward(request, position, payload);
}

Failure Responder::forward(const Request& request, Position position, ConstBytes payload) {
  if (opens_message(position) == in_message_) return Failure::malformed_request;
  const Failure failure = qp_.forwarder()->deliver(request, position, payload);
  if (failed(failure)) return failure;
  if (opens_message(position)) offset_ = 0;
  offset_ += static_cast<uint32_t>(payload.size());
  in_message_ = !closes_message(position);
  if (position != Position::middle)
    qp_.nic().notify(&QueueObserver::on_access, qp_, request.operation, offset_);
  return Failure::none;
}

Failure Responder::place(const Request& request, Position position, ConstBytes payload) {
  const auto size = static_cast<uint32_t>(payload.size());
  Segments target;
  if (const Failure failure = admit(request, position, size, target); failed(failure))
    return failure;
  return dma::scatter(payload, target) ? commit(request, position, size) : target_gone();
}

Failure Responder::deliver(const Datagram& datagram) {
  message_ = datagram.request;
  if (qp_.nic().profile.lacks(message_)) return Failure::feature_missing;
  const auto header_size = static_cast<uint32_t>(datagram.route_header.size());
  const auto payload_size = static_cast<uint32_t>(datagram.payload.size());
  Segments header;
  Segments payload;
  offset_ = header_size;
  Failure failure = locate_in_receive(payload_size, payload);
  offset_ = 0;
  if (!failed(failure)) failure = locate_in_receive(header_size, header);
  if (failed(failure)) return failure;
  if (!dma::scatter(datagram.route_header, header) || !dma::scatter(datagram.payload, payload))
    return target_gone();

  qp_.nic().notify(&QueueObserver::on_access, qp_, Operation::send, payload_size);
  ibv_wc wc{};
  wc.byte_len = header_size + payload_size;
  wc.src_qp = raw(datagram.source);
  wc.wc_flags = IBV_WC_GRH;
  wc.sl = datagram.service_level();
  wc.slid = qp_.nic().lid;
  complete_receive(wc, datagram.request);
  return Failure::none;
}

void Responder::receive(const Datagram& datagram) {
  if (datagram.qkey != qp_.attributes().qkey) {
    qp_.nic().error_observer->on_wrong_qkey(qp_, datagram.source, datagram.qkey);
    return qp_.count(Counter::drops_wrong_qkey);
  }
  const Failure failure = deliver(datagram);
  if (!failed(failure)) return;
  // A member that only sends to its group also receives its own datagrams, which is no error.
  const bool is_unwanted =
      failure == Failure::no_receive && datagram.is_multicast && qp_.status().requests != 0;
  if (!is_unwanted)
    return refuse(failure, datagram.request, Position::only, datagram.payload.size(), [] {});
  qp_.nic().notify(&QueueObserver::on_refused, qp_, failure);
  fail(failure);
}

void Responder::complete_receive(ibv_wc& wc, const Request& last) {
  has_receive_ = false;
  wc.wr_id = receive_.wr_id;
  wc.opcode = last.operation == Operation::write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV;
  if (last.tag_kind == Tag::immediate) {
    wc.wc_flags |= IBV_WC_WITH_IMM;
    wc.imm_data = htonl(last.tag);
  } else if (last.tag_kind == Tag::invalidate) {
    wc.wc_flags |= IBV_WC_WITH_INV;
    wc.invalidated_rkey = last.tag;
  }
  const bool is_tagged = needs_payload_ && wc.opcode == IBV_WC_RECV && wc.status == IBV_WC_SUCCESS;
  if (is_tagged) [[unlikely]] {
    wc.opcode = tagging_.opcode;
    wc.status = tagging_.status;
    wc.wc_flags |= tagging_.flags;
  }
  // The receives of an XRC SRQ are destroyed with it.
  Source source;
  if (failed(choose_source(message_, source))) return;
  qp_.nic().notify(&QueueObserver::on_receive_completed, qp_, receive_, wc, *source.cq);
  if (wc.status == IBV_WC_SUCCESS) ++qp_.receive_shard().receives;
  qp_.complete(*source.cq, wc, last.solicited);
  if (is_tagged) source.cq->describe_match(tagging_.match);
}

Failure Responder::admit_read_or_atomic(size_t outstanding) const {
  if (!is_reliable(qp_.service()) || in_message_) return Failure::malformed_request;
  return outstanding < qp_.attributes().max_dest_rd_atomic ? Failure::none
                                                           : Failure::too_many_reads;
}

const std::byte* Responder::place_of(const Request& read) {
  const bool is_admitted = qp_.serves_short() && read.length <= limits::message_bytes &&
                           admit_short(read, Operation::read);
  return is_admitted ? rkeys_.at(read.address) : nullptr;
}

Failure Responder::read(const Request& request, uint32_t offset, Bytes into) {
  if (request.length > limits::message_bytes) return Failure::malformed_request;
  const std::byte* place = place_of(request);
  if (place != nullptr && guarded_copy(into.data(), place + offset, into.size()))
    return Failure::none;
  if (qp_.forwarder() != nullptr) return qp_.forwarder()->read(request, offset, into);
  Segments source;
  const Failure failure =
      locate(request, IBV_ACCESS_REMOTE_READ, offset, static_cast<uint32_t>(into.size()), source);
  if (failed(failure)) return failure;
  if (offset == 0)
    qp_.nic().notify(&QueueObserver::on_access, qp_, request.operation, request.length);
  return dma::gather(source, into) ? Failure::none : Failure::remote_memory_gone;
}

Failure Responder::execute(const Request& request, ConstBytes payload, uint64_t& original) {
  if (qp_.nic().profile.lacks(request)) return Failure::feature_missing;
  if (qp_.forwarder() != nullptr) return qp_.forwarder()->execute(request, payload, original);
  if (request.operation == Operation::flush) return flush_range(request);
  constexpr uint32_t word_bytes = sizeof original;
  if (request.length != word_bytes ||
      payload.size() != (carries_payload(request.operation) ? word_bytes : 0)) {
    return Failure::malformed_request;
  }
  if (request.address % word_bytes != 0) return Failure::misaligned_atomic;
  Segments target;
  const Failure failure =
      locate(request, row_of(request.operation).remote_rights, 0, word_bytes, target);
  if (failed(failure)) return failure;
  void* word = target.pieces().front().iov_base;
  if (address_of(word) % word_bytes != 0) return Failure::misaligned_atomic;
  qp_.nic().notify(&QueueObserver::on_access, qp_, request.operation, word_bytes);

  uint64_t operand = request.operand;
  copy_bytes(writable_bytes_of(operand).data(), payload);
  std::optional<uint64_t> seen;
  const auto apply = [&] {
    seen = dma::apply_atomic(word, request.operation, operand, request.compare);
  };
  if (ImportedKeys* imported = qp_.nic().keys.imported()) [[unlikely]] {
    Source source;
    choose_source(request, source);
    imported->run_alone(source.domain, std::cref(apply));
  } else {
    apply();
  }
  original = seen.value_or(0);
  return seen ? Failure::none : Failure::remote_memory_gone;
}

Failure Responder::flush_range(const Request& request) const {
  const bool persistent = (request.flush.placement & FlushScope::persistence) != 0;
  const bool visible = (request.flush.placement & FlushScope::visibility) != 0;
  if (!persistent && !visible) return Failure::malformed_request;
  Source source;
  if (const Failure failure = choose_source(request, source); failed(failure)) return failure;

  Grant range{.start = request.address, .length = request.length};
  if (request.flush.whole_region) {
    const KeyEntry* region = qp_.nic().keys.find(request.rkey);
    if (region == nullptr) return Failure::rkey_unknown;
    range = region->grant;
  }
  const uint32_t rights = rights_to_flush(request.flush);
  Segments target;
  const Failure failure =
      qp_.nic().keys.translate_remote({source.domain, qp_.number()}, rights, request.rkey,
                                      range.start, range.length, 0, range.length, target);
  if (failed(failure)) return failure;
  qp_.nic().notify(&QueueObserver::on_access, qp_, request.operation, request.length);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return !persistent || dma::persist(target) ? Failure::none : Failure::flush_failed;
}

void Responder::fail_receive(Failure failure) {
  ibv_wc wc{};
  wc.status = row_of(failure).receiver_status;
  wc.vendor_err = raw(failure);
  complete_receive(wc, {});
}

// Returns whether the refusal is an RNR NAK, which is no error.
bool Responder::report(Failure failure, const Request& request, Position position,
                       size_t size) const {
  assert(is_a_refusal(failure));
  qp_.nic().notify(&QueueObserver::on_refused, qp_, failure);
  if (failure == Failure::no_receive && is_reliable(qp_.service())) return true;
  if (qp_.forwarder() != nullptr && qp_.forwarder()->refuse(failure, request, position, size))
    return false;
  const bool continues = !opens_message(position) && request.operation == message_.operation;
  Refusal refusal{failure, request, true, has_receive_ ? &receive_ : nullptr, qp_.domain()};
  if (request.operation == Operation::send && request.length == 0) {
    refusal.request.length = static_cast<uint32_t>((continues ? offset_ : 0) + size);
    refusal.length_is_final = closes_message(position);
  } else if (request.operation == Operation::write && continues) {
    refusal.request = message_;
  }
  if (Source source; !failed(choose_source(refusal.request, source))) {
    refusal.domain =
        request.operation == Operation::send ? source.receives->domain() : source.domain;
  }
  qp_.nic().error_observer->on_refusal(qp_, refusal);
  return false;
}

void Responder::fail(Failure failure) {
  in_message_ = false;
  if (refusal_ends_qp(qp_.service(), failure)) {
    if (has_receive_) {
      fail_receive(failure);
    } else {
      qp_.raise(event_for(failure));
    }
    qp_.enter_error();
  } else if (refusal_spends_receive(qp_, failure)) {
    fail_receive(failure);
  } else {
    qp_.nic().counters.add(failure == Failure::no_receive ? Counter::drops_no_receive
                                                          : Counter::drops_refused_request);
  }
}

void Responder::flush() {
  in_message_ = false;
  if (qp_.forwarder() != nullptr) qp_.forwarder()->stop();
  if (has_receive_) fail_receive(Failure::flushed);
  if (qp_.shares_receives()) return;
  while (qp_.receives()->take(receive_)) fail_receive(Failure::flushed);
}

void Responder::clear() {
  in_message_ = false;
  has_receive_ = false;
  if (qp_.forwarder() != nullptr) qp_.forwarder()->stop();
  if (qp_.rendezvous() != nullptr) qp_.rendezvous()->clear();
}

}  // namespace urnic::core
