#include "zerocopy/transport/striping.hpp"

#include <algorithm>

namespace urnic::zerocopy::detail {
namespace {

// A shorter stripe is not worth a WQE of its own. A longer one is more to repeat after a failure.
constexpr size_t min_stripe_bytes = 64 << 10;
constexpr size_t max_stripe_bytes = 1 << 20;

std::vector<Extents> cut_into_stripes(const Extents& extents, size_t stripe_bytes) {
  std::vector<Extents> stripes;
  size_t room = 0;
  for (Extent rest : extents) {
    while (rest.size != 0) {
      if (room == 0) {
        stripes.emplace_back();
        room = stripe_bytes;
      }
      const size_t size = std::min(rest.size, room);
      stripes.back().push_back({rest.local, rest.remote, size});
      rest = {rest.local + size, rest.remote + size, rest.size - size};
      room -= size;
    }
  }
  return stripes;
}

// A link that is still connecting is used only if messages wait for it too.
Link* least_busy_link(const Peer& peer) {
  Link* best = nullptr;
  for (Link* link : peer.links) {
    if (!link->is_usable() || (!link->has_begun() && link != peer.link)) continue;
    if (best == nullptr || link->transfer_bytes() < best->transfer_bytes()) best = link;
  }
  return best;
}

}  // namespace

void Striping::transfer(Rank rank, Transfer request) {
  const Peer& peer = peers_[rank];
  if (!peer.replay) {
    if (peer.link != nullptr && peer.link->is_usable())
      return peer.link->transfer(std::move(request));
    return scheduler_.defer([done = std::move(request.done)] { done(Status::peer_failed); });
  }
  const size_t share = total_size(request.extents) / std::max<size_t>(peer.links.size(), 1) + 1;
  const std::vector<Extents> stripes = cut_into_stripes(
      std::exchange(request.extents, {}), std::clamp(share, min_stripe_bytes, max_stripe_bytes));
  const auto whole = std::make_shared<Whole>(Whole{rank, std::move(request), stripes.size()});
  for (const Extents& stripe : stripes) post(whole, stripe);
}

void Striping::post(const std::shared_ptr<Whole>& whole, const Extents& stripe) {
  const Peer& peer = peers_[whole->rank];
  Link* link = least_busy_link(peer);
  if (link == nullptr) {
    // The link for messages has ended, and the next step finds another or fails the peer.
    if (peer.link != nullptr && peer.link->has_ended()) {
      return scheduler_.defer([=, this] { post(whole, stripe); });
    }
    return scheduler_.defer([whole] { end_stripe(*whole, Status::peer_failed); });
  }
  const Transfer& request = whole->request;
  link->transfer({request.direction, request.local, request.lkeys, request.remote, request.rkeys,
                  stripe, [=, this](Status status) {
                    if (status == Status::ok) return end_stripe(*whole, status);
                    scheduler_.defer([=, this] { post(whole, stripe); });
                  }});
}

void Striping::end_stripe(Whole& whole, Status status) {
  if (status != Status::ok) whole.status = status;
  if (--whole.stripes_left == 0) std::exchange(whole.request.done, nullptr)(whole.status);
}

}  // namespace urnic::zerocopy::detail
