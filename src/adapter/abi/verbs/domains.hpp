// Protection, parent, thread and XRC domains.
#pragma once

#include <map>

#include "adapter/abi/verbs/context.hpp"
#include "adapter/abi/verbs/xrc_link.hpp"

namespace urnic::verbs {

// A promise that one thread uses some objects. Our lock is cheap enough not to need it.
struct Td final : Object, Handle<Td, ibv_td> {
  static constexpr std::string_view noun = "thread domain";

  explicit Td(Context& context) : Object(context) { abi().context = context.handle(); }
};

struct Pd final : Object, Handle<Pd, ibv_pd> {
  static constexpr std::string_view noun = "protection domain";

  // With `parent`, this is a parent domain: another name for that one.
  Pd(Context& context, Pd* parent, Td* thread_domain);
  // Imports the domain that has this handle.
  Pd(Context& context, uint32_t handle);

  Quota quota;
  Use<Pd> parent;
  Use<Td> thread_domain;
  core::Domain domain;
  std::optional<runtime::SharedDomains::Listing> listing;
  bool is_imported = false;
};

struct SharedQp;

// What all this process's handles of one XRC domain share.
struct XrcMembers {
  core::XrcDomain domain{};
  std::map<Qpn, std::weak_ptr<SharedQp>> targets;
  std::unique_ptr<XrcLink> keeper;  // Only a domain that other processes can open has one.
};

struct Xrcd final : Object, Handle<Xrcd, ibv_xrcd> {
  static constexpr std::string_view noun = "XRC domain";

  Xrcd(Context& context, const ibv_xrcd_init_attr& wanted);

  std::shared_ptr<XrcMembers> members;
};

}  // namespace urnic::verbs
