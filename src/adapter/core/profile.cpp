#include "adapter/core/profile.hpp"

#include <algorithm>
#include <bit>

#include "adapter/core/models.hpp"
#include "base/error.hpp"
#include "base/parse.hpp"

namespace urnic::core {

Profile::Profile(const base::Settings& settings)
    : rules_(&rules_of(settings.transport)),
      model_(settings.devices.model()),
      shuffles_(settings.shuffle) {
  for (const Feature feature : rules_->missing_features) missing_.set(raw(feature));
  const ModelFacts& model = facts_of(model_);
  for (const std::string_view list : {model.limits, std::string_view(settings.limits)}) {
    for (const std::string_view item : base::split(list, ",")) lower(item);
  }
  for (const std::string_view list : {model.without, std::string_view(settings.without)}) {
    for (const std::string_view name : base::split(list, ","))
      missing_.set(base::index_of_name("feature", name, feature_names));
  }
  remove_dependants();

  if (settings.strict) checks_.set();
  for (const std::string_view name : base::split(settings.strict_skip, ",")) {
    checks_.reset(base::index_of_name("check", name, check_names));
  }
}

void Profile::lower(std::string_view item) {
#define URNIC_NAME(name, most) std::string_view(#name),
#define URNIC_POINTER(name, most) &Profile::name,
  constexpr std::array names{URNIC_LIMITS(URNIC_NAME)};
  constexpr std::array members{URNIC_LIMITS(URNIC_POINTER)};
#undef URNIC_NAME
#undef URNIC_POINTER

  const size_t equals = item.find('=');
  if (equals == std::string_view::npos) base::refuse(EINVAL, "'{}' is not NAME=NUMBER", item);
  const size_t index = base::index_of_name("limit", base::trimmed(item.substr(0, equals)), names);
  const uint64_t value = base::parse_count(item.substr(equals + 1));
  base::require_at_most(names[index], value, Profile().*members[index]);
  this->*members[index] = value;
  if (max_mtu < 256 || !std::has_single_bit(max_mtu)) {
    base::refuse(EINVAL, "max_mtu is {}, but must be 256, 512, 1024, 2048 or 4096", max_mtu);
  }
}

// Verbs reports some missing features as a limit of 0, so features and limits must agree.
void Profile::remove_dependants() {
  const auto follow = [this](Feature feature, Feature needed) {
    if (!has(needed)) missing_.set(raw(feature));
  };
  const auto tie = [this](Feature feature, uint64_t& limit) {
    if (limit == 0) missing_.set(raw(feature));
    if (!has(feature)) limit = 0;
  };
  follow(Feature::send_immediate, Feature::immediate);
  follow(Feature::multicast, Feature::ud);
  tie(Feature::multicast, max_mcast_grp);
  tie(Feature::srq, max_srq);
  tie(Feature::windows, max_mw);
  tie(Feature::device_memory, max_dm_size);
  follow(Feature::xrc, Feature::srq);
  follow(Feature::tag_matching, Feature::srq);
  follow(Feature::tag_matching, Feature::extended_api);
  if (!has(Feature::srq)) max_srq_wr = max_srq_sge = 0;
  if (!has(Feature::multicast)) max_mcast_qp_attach = 0;
  max_sge_rd = std::min(max_sge_rd, max_sge);
}

void Profile::require(Feature feature) const {
  if (has(feature)) return;
  if (std::ranges::count(rules_->missing_features, feature) != 0) {
    base::refuse(EOPNOTSUPP, "{} has no '{}'; use --transport roce for that", rules_->name,
                 feature_names[raw(feature)]);
  }
  base::refuse(EOPNOTSUPP, "{}--without or --limit has taken '{}' from this adapter",
               model_ == base::Model::urnic ? "" : "--like, ", feature_names[raw(feature)]);
}

std::optional<Feature> Profile::find_lack(const Request& request) const {
  std::optional<Feature> needed;
  if (is_atomic(request.operation)) needed = Feature::atomics;
  if (request.operation == Operation::atomic_write) needed = Feature::atomic_write;
  if (request.operation == Operation::flush) needed = Feature::flush;
  if (request.tag_kind == Tag::immediate) {
    const bool rides_on_send = request.operation == Operation::send && has(Feature::immediate);
    needed = rides_on_send ? Feature::send_immediate : Feature::immediate;
  }
  if (request.tag_kind == Tag::invalidate) needed = Feature::invalidate;
  return needed && !has(*needed) ? needed : std::nullopt;
}

}  // namespace urnic::core
