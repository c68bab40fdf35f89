#include "base/device_list.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "base/parse.hpp"

namespace urnic::base {
namespace {

struct Driver {
  std::string_view name_prefix;
  bool has_roce;
  bool has_iwarp;
};

// By Model.
constexpr std::array<Driver, model_names.size()> drivers{{{"urnic", true, true},
                                                          {"mlx5_", true, false},
                                                          {"rxe", true, false},
                                                          {"irdma", true, true},
                                                          {"siw", false, true}}};

bool is_device_name(std::string_view text) {
  constexpr std::string_view letters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";
  return !text.empty() && text.size() <= DeviceList::max_name_bytes && text.front() != '-' &&
         text.find_first_not_of(letters) == std::string_view::npos;
}

uint8_t count_devices(const DeviceOptions& options) {
  const size_t count = options.count != 0
                           ? options.count
                           : std::max({size_t{1}, options.interfaces.size(),
                                       options.transports.size(), options.names.size()});
  require_at_most("the number of adapters", count, max_devices);
  const auto require_one_each = [count](std::string_view option, size_t given) {
    if (given == 0 || given == count) return;
    refuse(EINVAL, "there {} {} adapter{}, but --{} names {}; give it once for each",
           count == 1 ? "is" : "are", count, count == 1 ? "" : "s", option, given);
  };
  require_one_each("interface", options.interfaces.size());
  if (options.transports.size() > 1) require_one_each("transport", options.transports.size());
  if (options.names.size() > 1) require_one_each("device-name", options.names.size());
  return static_cast<uint8_t>(count);
}

void require_distinct(std::string_view noun, const std::vector<std::string>& names) {
  std::set<std::string_view> seen;
  for (const std::string& name : names) {
    if (!seen.insert(name).second) refuse(EINVAL, "two adapters have the {} {}", noun, name);
  }
}

Transport transport_of(const DeviceOptions& options, size_t device) {
  const Driver& driver = drivers[raw(options.model)];
  if (options.transports.empty()) return driver.has_roce ? Transport::roce : Transport::iwarp;
  const Transport transport = options.transports[std::min(device, options.transports.size() - 1)];
  if (!(transport == Transport::roce ? driver.has_roce : driver.has_iwarp)) {
    refuse(EINVAL, "--like {} has only --transport {}", model_names[raw(options.model)],
           driver.has_roce ? "roce" : "iwarp");
  }
  return transport;
}

// One name for several devices counts up from the number that it ends in, or from 0.
std::string name_of(const DeviceOptions& options, size_t device, size_t count) {
  if (options.names.size() == count) return options.names[device];
  const std::string_view first =
      options.names.empty() ? drivers[raw(options.model)].name_prefix : options.names.front();
  const size_t stem = first.find_last_not_of("0123456789") + 1;
  const uint64_t number = stem == first.size() ? 0 : parse_count(first.substr(stem));
  return parse_device_name(format("{}{}", first.substr(0, stem), number + device));
}

}  // namespace

std::string parse_device_name(std::string_view text) {
  if (!is_device_name(text)) {
    refuse(EINVAL, "'{}' is not a device's name, which has up to {} letters, digits, '_' and '-'",
           text.substr(0, 2 * DeviceList::max_name_bytes), DeviceList::max_name_bytes);
  }
  return std::string(text);
}

DeviceList::DeviceList(const DeviceOptions& options)
    : size_(count_devices(options)), model_(options.model) {
  require_distinct("interface", options.interfaces);
  require_distinct("name", options.names);
  for (size_t device = 0; device < size_; ++device) {
    transports_[device] = transport_of(options, device);
    name_of(options, device, size_).copy(names_[device].data(), max_name_bytes);
  }
}

std::optional<Transport> DeviceList::only_transport() const {
  const auto alike = std::count(transports_.begin(), transports_.begin() + size_, transports_[0]);
  return alike == size_ ? std::optional(transports_[0]) : std::nullopt;
}

bool DeviceList::is_well_formed() const {
  if (size_ == 0 || size_ > max_devices || raw(model_) >= model_names.size()) return false;
  for (uint8_t device = 0; device < size_; ++device) {
    if (transports_[device] > Transport::iwarp || names_[device].back() != '\0' ||
        !is_device_name(name(device)))
      return false;
  }
  return true;
}

}  // namespace urnic::base
