// Owns all parts of a node. It outlives the Node while a region or an operation refers to it.
#pragma once

#include "zerocopy/protocols/broadcasts.hpp"
#include "zerocopy/protocols/calls.hpp"
#include "zerocopy/protocols/collectives.hpp"
#include "zerocopy/protocols/one_sided.hpp"
#include "zerocopy/protocols/rounds.hpp"
#include "zerocopy/protocols/tagged.hpp"

namespace urnic::zerocopy::detail {

class Engine : public Core, public std::enable_shared_from_this<Engine> {
 public:
  // Locks the engine for a call that starts work. Throws if it is closed, or `peer` is no rank.
  class Entry : Progress::Guard {
   public:
    explicit Entry(Engine& engine) : Guard(engine.progress) {
      if (engine.closed_) throw Error(Status::closed, std::string(describe(Status::closed)));
    }
    Entry(Engine& engine, Rank peer) : Entry(engine) { engine.require_rank(peer); }
  };

  Engine(Options chosen, Membership joined);
  ~Engine() { progress.stop_thread(); }

  void close();
  bool is_closed() const { return closed_; }
  void require_rank(Rank rank) const {
    if (!network.contains(rank)) throw_no_rank(rank);
  }
  // Throws for a server or a client, which know no whole job.
  void require_fixed_job(const char* operation) const;

  // The caller holds the lock.
  template <typename Outcome>
  Ptr<Outcome> begin(Rank peer) {
    if (peer != any_rank) require_rank(peer);
    scheduler.drop_unwatched();
    auto operation = std::allocate_shared<OperationOf<Outcome>>(Recycling<Outcome>());
    operation->engine = shared_from_this();
    operation->exceptions = std::uncaught_exceptions();
    operation->outcome.peer = peer;
    return operation;
  }

  // These convert between the public types and the internal ones.
  template <typename Byte>
  Buffer buffer_of(BasicSlice<Byte> slice) const {
    return registry.buffer(memory_of(slice), !std::is_const_v<Byte>, slice.region_);
  }
  template <typename Byte>
  std::vector<Buffer> buffers_of(const std::vector<BasicSlice<Byte>>& slices) const {
    if (slices.size() > max_buffers) {
      throw Error(Status::invalid, "a call takes at most " + std::to_string(max_buffers) +
                                       " buffers, not " + std::to_string(slices.size()));
    }
    std::vector<Buffer> buffers;
    buffers.reserve(slices.size());
    for (const BasicSlice<Byte>& slice : slices) buffers.push_back(buffer_of(slice));
    return buffers;
  }
  static Bytes memory_of(ConstSlice slice) {
    return {const_cast<std::byte*>(slice.bytes_.data()), slice.size()};
  }
  static uint64_t region_of(ConstSlice slice) { return slice.region_; }
  Target target_of(const RemoteSlice& remote) const;
  RemoteSlice remote_slice(uint64_t id, size_t size) const;

  ExposureTable exposures{*this};
  OneSided one_sided{*this, exposures};
  Tagged tagged{*this, exposures, {Type::eager, Type::rendezvous, Type::cancel_message}};
  Collectives collectives{*this, exposures};
  Dispatcher dispatcher{*this, [this](uint64_t id) { return RawOffer(shared_from_this(), id); }};
  Calls calls{*this, exposures, dispatcher};
  Broadcasts broadcasts{*this, exposures, dispatcher};
  Rounds barriers{*this, Type::barrier_up, Type::barrier_down};
  Rounds quiescence{*this, Type::quiescence_up, Type::quiescence_down,
                    [this] { return is_idle(); }};
  // Only the program's thread changes it, and does so under the lock.
  std::shared_ptr<const std::function<void(const PeerEvent&)>> peer_callback;

 private:
  void report(PeerEvent event);
  bool is_idle();
  [[noreturn]] void throw_no_rank(Rank rank) const;

  bool closed_ = false;
};

}  // namespace urnic::zerocopy::detail
