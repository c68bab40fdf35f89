#include "adapter/cm/port_table.hpp"

#include "base/error.hpp"

namespace urnic::cm {
namespace {

// Linux's default range.
constexpr uint16_t first_ephemeral_port = 32768;
constexpr uint16_t ephemeral_ports = 28232;

bool conflict(const Binding& left, const Binding& right) {
  if (left.shares_port && right.shares_port && !left.listens && !right.listens) return false;
  return left.covers(right.address) || right.covers(left.address);
}

}  // namespace

bool Binding::covers(const Address& destination) const {
  if (!address.is_wildcard()) return address == destination;
  return address.family() == destination.family() ||
         (address.family() == Family::ipv6 && !own_family_only);
}

bool Binding::wants(const Route& route) const {
  return listens && route.space == space && route.destination_port == port &&
         covers(route.destination);
}

std::optional<Route> route_in(const protocol::CmMessage& request) {
  const std::optional<protocol::IpHeader> header = protocol::IpHeader::in(request);
  const uint64_t space = request.service_id >> 16;
  if (!header || space > UINT16_MAX || space == iwarp_space) return std::nullopt;
  return Route{static_cast<uint16_t>(space), header->source_port,
               static_cast<uint16_t>(request.service_id), header->source, header->destination};
}

uint16_t PortTable::free_port(uint16_t space) {
  for (unsigned tries = 0; tries < ephemeral_ports; ++tries) {
    next_port_ = static_cast<uint16_t>((next_port_ + 1) % ephemeral_ports);
    const auto port = static_cast<uint16_t>(first_ephemeral_port + next_port_);
    if (!is_bound(space, port)) return port;
  }
  base::refuse(EADDRNOTAVAIL, "all {} ephemeral ports are taken", ephemeral_ports);
}

uint16_t PortTable::bind(Slot owner, Binding binding) {
  if (binding.port == 0) binding.port = free_port(binding.space);
  const uint64_t service = protocol::service_id_of(binding.space, binding.port);
  for (auto [other, end] = entries_.equal_range(service); other != end; ++other) {
    const bool is_same =
        other->second.owner == owner && other->second.binding.token == binding.token;
    if (!is_same && conflict(other->second.binding, binding)) {
      const bool has_wildcard =
          binding.address.is_wildcard() || other->second.binding.address.is_wildcard();
      base::refuse(has_wildcard ? EADDRNOTAVAIL : EADDRINUSE, "port {} is already bound, on {}",
                   binding.port, other->second.binding.address.text());
    }
  }
  release(owner, binding);
  entries_.insert({service, {owner, binding}});
  return binding.port;
}

void PortTable::release(Slot owner, const Binding& binding) {
  auto [entry, end] = entries_.equal_range(protocol::service_id_of(binding.space, binding.port));
  while (entry != end &&
         (entry->second.owner != owner || entry->second.binding.token != binding.token))
    ++entry;
  if (entry != end) entries_.erase(entry);
}

void PortTable::release_all(Slot owner) {
  std::erase_if(entries_, [owner](const auto& entry) { return entry.second.owner == owner; });
}

std::multiset<Slot> PortTable::listening_slots() const {
  std::multiset<Slot> slots;
  for (const auto& [service, entry] : entries_) {
    if (entry.binding.listens) slots.insert(entry.owner);
  }
  return slots;
}

std::string PortTable::describe_listeners() const {
  constexpr size_t max_listed = 6;
  constexpr uint16_t datagram_space = 0x111;
  std::string text;
  size_t count = 0;
  for (const auto& [service, entry] : entries_) {
    const Binding& binding = entry.binding;
    if (!binding.listens || ++count > max_listed) continue;
    const char* kind = binding.space == iwarp_space ? "iWARP " : "";
    text += base::format("{}{}port {} of {}", count == 1 ? "" : ", ",
                         binding.space == datagram_space ? "datagram " : kind, binding.port,
                         binding.address.text());
  }
  if (count == 0) return "it has no listener at all";
  return base::format("it has listeners on {}{}", text, count > max_listed ? " and more" : "");
}

const PortTable::Entry* PortTable::listener_for(const Route& route) const {
  const uint64_t service = protocol::service_id_of(route.space, route.destination_port);
  for (auto [entry, end] = entries_.equal_range(service); entry != end; ++entry) {
    if (entry->second.binding.wants(route)) return &entry->second;
  }
  return nullptr;
}

std::optional<Slot> PortTable::listener_for(const protocol::CmMessage& request) const {
  const std::optional<Route> route = route_in(request);
  const Entry* entry = route ? listener_for(*route) : nullptr;
  return entry != nullptr ? std::optional(entry->owner) : std::nullopt;
}

}  // namespace urnic::cm
