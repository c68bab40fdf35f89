#include "zerocopy/transport/adapters.hpp"

#include <set>

namespace urnic::zerocopy::detail {

Adapters::Adapters(const std::vector<Address>& addresses, size_t least, size_t most) {
  std::set<std::pair<ibv_context*, uint8_t>> ports;
  std::string unused;
  for (Address address : addresses) {
    if (size() == most) break;
    CmChannel channel(rdma_create_event_channel());
    if (!channel) throw Error(Status::no_memory, cannot("open the connection manager"));
    rdma_cm_id* id = nullptr;
    if (rdma_create_id(channel.get(), &id, nullptr, RDMA_PS_TCP) != 0) {
      throw Error(Status::no_memory, cannot("create a listener"));
    }
    CmId listener(id);
    if (rdma_bind_addr(id, address.socket()) == 0 && id->verbs != nullptr &&
        ports.emplace(id->verbs, id->port_num).second) {
      devices_.push_back(
          std::make_unique<Device>(std::move(channel), std::move(listener), cookie_));
    } else {
      unused += ' ' + address.host_text();
    }
  }
  if (size() >= least) return;
  throw Error(Status::unreachable, std::string(size() == 0 ? "no" : "no other") +
                                       " RDMA adapter has any of these addresses:" + unused);
}

RankInfo Adapters::info() const {
  RankInfo info{.version = protocol_version, .cookie = cookie_, .rail_count = size()};
  for (size_t rail = 0; rail < size(); ++rail) info.rails[rail] = devices_[rail]->info();
  return info;
}

std::optional<Mrs> Adapters::register_memory(ConstBytes memory, bool writable) const {
  Mrs mrs;
  int error = 0;
  for (size_t rail = 0; rail < size(); ++rail) {
    OwnedMr mr = devices_[rail]->register_memory(memory, writable);
    if (!mr) {
      error = errno;
      // A device that has failed for good carries no transfer, so it needs no key.
      if (error != ENOMEM && !devices_[rail]->is_active()) continue;
      mrs.owned.clear();
      break;
    }
    mrs.lkeys[rail] = mr->lkey;
    mrs.rkeys[rail] = mr->rkey;
    mrs.owned.push_back(std::move(mr));
  }
  errno = error;
  return mrs.owned.empty() ? std::nullopt : std::optional(std::move(mrs));
}

}  // namespace urnic::zerocopy::detail
