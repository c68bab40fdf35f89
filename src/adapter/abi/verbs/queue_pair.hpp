// Queue pairs.
#pragma once

#include <set>

#include "adapter/abi/verbs/shared_receive_queue.hpp"
#include "adapter/abi/verbs/work_batch.hpp"
#include "adapter/core/queue_pair.hpp"
#include "adapter/core/rendezvous.hpp"

namespace urnic::verbs {

struct Qp;

// The QP itself. An XRC target has as many handles as it has been opened. For one that a keeper
// has, this is a stand-in.
struct SharedQp final : core::EventSink {
  SharedQp(runtime::Adapter& adapter, const core::QueuePairSetup& setup)
      : qp(adapter.nic(), *this, setup) {
    if (!qp.is_stand_in()) adapter.connect(qp);
  }

  void raise(ibv_event_type event) override;

  std::vector<Qp*> handles;
  core::QueuePair qp;
};

struct Qp final : Object, Handle<Qp, QpAbi> {
  static constexpr std::string_view noun = "QP";

  Qp(Context& context, const ibv_qp_init_attr_ex& wanted);
  Qp(Context& context, Xrcd& domain, Qpn target, void* qp_context);
  ~Qp() override;

  ibv_qp* handle() const { return &abi().extended.qp_base; }
  core::QueuePair& qp() const { return shared->qp; }
  bool signals_all() const { return abi().forced_flags != 0; }
  ibv_qp_attr attributes() const;
  // Without `copies`, it waits under the lock for those of its peer.
  void modify(const ibv_qp_attr& values, int mask, CopiesInProgress* copies = nullptr) const;
  void attach_to_group(const Address& mgid);
  void detach_from_group(const Address& mgid);
  void prepare_to_destroy() const;

  Use<Pd> pd;
  Use<Cq> send_cq;
  Use<Cq> receive_cq;
  Use<Srq> srq;
  Use<Xrcd> xrcd;

  std::set<Address> groups;
  std::unique_ptr<WorkBatch> batch;  // Only for the ibv_wr_* calls.
  std::unique_ptr<core::Rendezvous> rendezvous;
  std::shared_ptr<SharedQp> shared;

 private:
  XrcLink* keeper() const { return xrcd ? xrcd->members->keeper.get() : nullptr; }
  void use_tag_matching(core::QueuePairSetup& setup);
  void publish_handle(void* qp_context);
  void open_shard_entries() const;
};

ibv_qp_init_attr_ex extend(const ibv_qp_init_attr& plain, ibv_pd* pd);

}  // namespace urnic::verbs
