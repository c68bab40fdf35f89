// A local peer's shared state. The whole is 80 MiB of address space, so only the header is mapped
// at first, and the tables as far as they are used.
#pragma once

#include <memory>

#include "fabric/shared_state.hpp"

namespace urnic::fabric {

// Sets `shares_domains` in another process's shared state. Returns false if it cannot.
bool mark_domains_shared(const base::Descriptor& state);

class PeerState {
 public:
  explicit PeerState(const base::Descriptor& file);

  const SharedHeader* operator->() const { return &header_.as<const SharedHeader>(); }
  base::FileId file() const { return file_; }
  EventOffer& event_offer(uint16_t index) const {
    auto& offers = event_offers_.as<EventOffers>();
    return offers[index % offers.size()];
  }

  // A key may be looked up only if its row is mapped.
  bool has_mapped(Key key) const { return core::row_index(key) < mapped_rows_; }
  core::KeyView keys() const { return core::KeyView(&keys_.as<const core::KeyEntry>()); }
  const Backing* backing_in(uint32_t row) const {
    return row < mapped_rows_ ? (&backings_.as<const PublishedBacking>())[row].get() : nullptr;
  }
  // The backing of the region which a live key names, or to which its window is bound.
  const Backing* backing_of(Key key) const;

  // These two may move the tables, so they need the adapter's lock.
  // Maps the key's row, and that of a window's region. Returns false if there is no room.
  bool map(Key key);
  // The state up to its error reports, or null if there is no room.
  const SharedState* with_reports();

 private:
  bool map_row(uint32_t row);

  base::Mapping header_;
  uint32_t mapped_rows_ = 1024;
  base::Mapping keys_;
  base::Mapping backings_;
  base::Mapping event_offers_;
  base::Mapping reports_;
  base::FileId file_;
};

using PeerStatePtr = std::shared_ptr<PeerState>;

class LocalPeers {
 public:
  // The state of the live process in `slot`, or null.
  virtual const PeerStatePtr& local_peer(Slot slot) = 0;
  // The same for the sender of a datagram, which may be told for a moment that a new one is absent.
  virtual const PeerStatePtr& datagram_peer(Slot slot) { return local_peer(slot); }
  // The statistics and error reports of the live process in `slot`, or else of an exited process
  // that had the slot and was known to us.
  virtual const SharedState* latest_state(Slot slot) = 0;

 protected:
  ~LocalPeers() = default;
};

}  // namespace urnic::fabric
