#include "tools/cli/fault.hpp"

#include <algorithm>
#include <thread>

#include "adapter/core/host.hpp"
#include "adapter/diagnostics/faults/plan.hpp"
#include "base/error.hpp"
#include "base/parse.hpp"
#include "tools/cli/survey.hpp"
#include "tools/cluster/network.hpp"

namespace urnic::cli {
namespace {

using base::refuse;
using Kind = Fault::Kind;

// By Fault::Kind.
constexpr std::array<std::string_view, 17> fault_names{
    "port-down", "port-up",   "fatal",     "remove", "restore", "gid-change",
    "address",   "qp-error",  "partition", "heal",   "loss",    "delay",
    "reorder",   "duplicate", "corrupt",   "ecn",    "reset"};

constexpr std::chrono::seconds time_to_obey{5};

bool takes_value(Kind kind) { return kind >= Kind::address; }
std::string item_of(const Fault& fault) {
  return base::format("{}={}", fault_names[raw(fault.kind)], fault.value);
}

Qpn parse_qp(const std::string& text) {
  if (base::keyword_of(text) == "all") return fabric::all_qps;
  char* end = nullptr;
  const unsigned long number = std::strtoul(text.c_str(), &end, text.starts_with("0x") ? 16 : 10);
  if (*end != '\0' || number == 0 || number >= raw(fabric::all_qps))
    refuse(EINVAL, "'{}' is neither a QP's number, such as 0x10002, nor `all`", text);
  return Qpn{static_cast<uint32_t>(number)};
}

Address parse_address(const std::string& text) {
  const std::optional<Address> address = Address::from_ipv4_text(text);
  if (!address || address->is_wildcard() || address->is_multicast())
    refuse(EINVAL, "'{}' is not the IPv4 address of a device", text);
  return *address;
}

void check_value(const Fault& fault) {
  const std::string_view name = fault_names[raw(fault.kind)];
  if (!takes_value(fault.kind) && !fault.value.empty()) refuse(EINVAL, "{} takes no value", name);
  if (takes_value(fault.kind) && fault.kind != Kind::heal && fault.value.empty())
    refuse(EINVAL, "{0} needs a value: write {0}=VALUE", name);
  if (fault.kind == Kind::qp_error) parse_qp(fault.value);
  if (fault.kind == Kind::address) parse_address(fault.value);
  if (fault.kind >= Kind::loss && faults::Plan::parse(item_of(fault)).reset_at != 0)
    refuse(EINVAL, "here reset takes a chance, such as 1%");
}

// Replaces the condition's item of the same name.
void set_item(const Fault& fault, Transport transport, core::Condition& condition) {
  const std::string name = base::format("{}=", fault_names[raw(fault.kind)]);
  std::string plan =
      faults::Plan::parse(item_of(fault), transport).harms_packets() ? item_of(fault) : "";
  for (const std::string_view item : base::split(condition.plan_text(), ",")) {
    if (!item.starts_with(name)) plan.append(plan.empty() ? "" : ",").append(item);
  }
  base::require_at_most("the length of a device's faults", plan.size(), condition.plan.size());
  condition.plan = {};
  plan.copy(condition.plan.data(), plan.size());
}

// The devices of the host that this process is on.
class LocalDevices {
 public:
  explicit LocalDevices(const base::Settings& settings)
      : settings_(settings), daemon_(settings), counts_(daemon_.count(0)) {}

  bool is_in_use() const { return !counts_.empty() && counts_.front().is_in_use != 0; }
  uint8_t size() const { return static_cast<uint8_t>(counts_.size()); }

  std::vector<std::string> names() const {
    std::vector<std::string> all;
    for (const fabric::Reply& count : counts_)
      std::ranges::copy(names_in(count), std::back_inserter(all));
    return all;
  }

  std::optional<uint8_t> find(std::string_view name) const {
    for (uint8_t device = 0; device < size(); ++device) {
      if (std::ranges::count(names_in(counts_[device]), name) != 0) return device;
    }
    return std::nullopt;
  }

  // `edit` may be called again, if another command has changed the conditions meanwhile.
  void change(uint8_t device, const std::function<void(fabric::Change&)>& edit) {
    for (;; counts_ = daemon_.count(0)) {
      if (!is_in_use()) refuse(ENOENT, "the fabric's programs have ended");
      const core::Conditions& now = counts_.front().conditions;
      fabric::Change change{now.generation, now.partitioned, now.devices[device]};
      edit(change);
      try {
        daemon_.call(
            {.command = fabric::Command::change_condition, .device = device, .change = change});
        return await_processes();
      } catch (const base::Error& error) {
        if (error.code() != EAGAIN) throw;
      }
    }
  }

  void apply(const Fault& fault, uint8_t device) {
    change(device, [&](fabric::Change& change) { edit(fault, device, change); });
  }

  // Refuses a fault that the device's transport cannot have.
  void check(const Fault& fault, uint8_t device) const {
    const Transport transport = counts_[device].transport;
    if (fault.kind >= Kind::loss) faults::Plan::parse(item_of(fault), transport);
    if (fault.kind == Kind::address && transport == Transport::iwarp)
      refuse(EOPNOTSUPP,
             "an iWARP device's address cannot change, since its TCP connections would go on");
  }

 private:
  void await_processes() {
    const Time deadline = std::chrono::steady_clock::now() + time_to_obey;
    for (;; std::this_thread::sleep_for(200us)) {
      counts_ = daemon_.count(0);
      const auto lagging = std::ranges::find_if(counts_, &fabric::Reply::lagging_pid);
      if (lagging == counts_.end()) return;
      if (std::chrono::steady_clock::now() < deadline) continue;
      refuse(ETIMEDOUT,
             "process {} has not taken the change in {} s; if it is stopped, it will once it runs",
             lagging->lagging_pid, time_to_obey.count());
    }
  }

  void provide_address(uint8_t device, const Address& address) const {
    for (uint8_t other = 0; other < size(); ++other) {
      if (other != device && counts_[other].address == address)
        refuse(EADDRINUSE, "another device has the address {}", address.text());
    }
    if (settings_.is_on_pretend_host) {
      const unsigned host = base::host_of(counts_[device].address);
      if (address != base::host_address(host, device, raw(address.gid.back()))) {
        refuse(EINVAL, "this device's addresses are {} to {}",
               base::host_address(host, device).text(),
               base::host_address(host, device, 254).text());
      }
      cluster::add_address(device, address);
    } else if (settings_.interface.empty() && !address.is_loopback()) {
      refuse(EINVAL, "without --interface, a device's address must begin with 127");
    } else if (!core::can_bind(address)) {
      refuse(EADDRNOTAVAIL, "this host does not have {}; `ip address add` gives it to an interface",
             address.text());
    }
  }

  void edit(const Fault& fault, uint8_t device, fabric::Change& change) const {
    core::Condition& condition = change.condition;
    switch (fault.kind) {
      case Kind::port_down: condition.port_is_down = 1; return;
      case Kind::port_up: condition.port_is_down = 0; return;
      case Kind::fatal:
      case Kind::remove:
        if (uint8_t& flag = fault.kind == Kind::fatal ? condition.is_fatal : condition.is_removed;
            flag == 0) {
          flag = 1;
          condition.failures = condition.failures % UINT8_MAX + 1;
        }
        return;
      case Kind::restore:
        condition.port_is_down = condition.is_fatal = condition.is_removed = 0;
        condition.plan = {};
        return;
      case Kind::gid_change: condition.gids_have_moved ^= 1; return;
      case Kind::address:
        condition.address = parse_address(fault.value);
        return provide_address(device, condition.address);
      case Kind::qp_error: change.failed_qp = parse_qp(fault.value); return;
      default: return set_item(fault, counts_[device].transport, condition);
    }
  }

  base::Settings settings_;
  HostDaemon daemon_;
  std::vector<fabric::Reply> counts_;
};

struct Target {
  unsigned host = 0;  // 0 for the host that this process is on.
  std::optional<std::string> device;
};

Target find_target(std::string_view text, const base::Settings& settings,
                   const std::optional<cluster::Cluster>& hosts) {
  const LocalDevices here(settings);
  if (const size_t slash = text.find('/'); slash != std::string_view::npos) {
    if (!hosts)
      refuse(ENOENT, "the fabric '{}' has no pretend hosts now; name a device alone",
             settings.fabric);
    return {hosts->host_named(text.substr(0, slash)), std::string(text.substr(slash + 1))};
  }
  if (here.is_in_use() && here.find(text)) return {0, std::string(text)};
  std::vector<std::string> known = hosts ? hosts->names() : std::vector<std::string>();
  if (std::ranges::count(known, text) != 0) return {hosts->host_named(text), std::nullopt};
  if (here.is_in_use()) std::ranges::copy(here.names(), std::back_inserter(known));
  if (known.empty())
    refuse(ENOENT, "no program is running in the fabric '{}', so it has no device",
           settings.fabric);
  base::refuse_unknown(!hosts ? "device" : (here.is_in_use() ? "host or device" : "host"), text,
                       known);
}

bool is_between_hosts(const Fault& fault) {
  return fault.kind == Kind::partition || fault.kind == Kind::heal;
}

std::vector<unsigned> other_hosts(const Fault& fault, const cluster::Cluster& hosts,
                                  unsigned host) {
  if (!fault.value.empty()) {
    if (hosts.host_named(fault.value) == host)
      refuse(EINVAL, "a partition lies between two different hosts");
    return {hosts.host_named(fault.value)};
  }
  std::vector<unsigned> others;
  for (unsigned other = 1; other <= hosts.size(); ++other)
    if (other != host) others.push_back(other);
  return others;
}

// The processes know of a partition for as long as it holds, so that they can name it.
void cut_or_heal(const cluster::Cluster& hosts, unsigned host, unsigned other, bool cuts) {
  const base::Settings settings = base::Settings::from_environment();
  for (const auto& [here, there] : {std::pair(host, other), std::pair(other, host)}) {
    hosts.enter_network(here);
    const uint64_t bit = base::host_bit(there);
    if (!cuts) cluster::set_partition(there, settings.devices.size(), false);
    LocalDevices(settings).change(0, [&](fabric::Change& change) {
      change.partitioned = cuts ? change.partitioned | bit : change.partitioned & ~bit;
    });
    if (cuts) cluster::set_partition(there, settings.devices.size(), true);
  }
  hosts.enter_network(host);
}

}  // namespace

std::vector<Fault> parse_faults(const std::vector<std::string>& words) {
  std::vector<Fault> faults;
  // A value may follow as a word of its own.
  bool awaits_value = false;
  for (const std::string& word : words) {
    for (const std::string_view item : base::split(word, ",")) {
      const size_t equals = std::min(item.find('='), item.size());
      if (std::exchange(awaits_value, false) && equals == item.size()) {
        faults.back().value = item;
        continue;
      }
      const Kind kind{
          static_cast<uint8_t>(base::index_of_name("fault", item.substr(0, equals), fault_names))};
      faults.push_back(
          {kind, std::string(base::trimmed(item.substr(std::min(equals + 1, item.size()))))});
      awaits_value = takes_value(kind) && faults.back().value.empty();
    }
  }
  if (faults.empty()) refuse(EINVAL, "name a fault, such as port-down");
  std::ranges::for_each(faults, check_value);
  return faults;
}

void inject_faults(const std::string& target_text, const std::vector<Fault>& faults) {
  std::optional<cluster::Cluster> hosts =
      cluster::Cluster::find(base::Settings::from_environment());
  const Target target = find_target(target_text, base::Settings::from_environment(), hosts);
  if (target.host != 0) {
    hosts->join();
    hosts->enter_network(target.host);
  }
  LocalDevices local(base::Settings::from_environment());
  std::vector<uint8_t> devices;
  for (uint8_t device = 0; device < local.size(); ++device) {
    if (!target.device || local.find(*target.device) == device) devices.push_back(device);
  }
  if (!local.is_in_use()) refuse(ENOENT, "the host's daemon has gone");
  if (devices.empty()) base::refuse_unknown("device", target.device.value_or(""), local.names());

  // Nothing changes unless all the faults make sense.
  for (const Fault& fault : faults) {
    if (is_between_hosts(fault) && target.device)
      refuse(EINVAL,
             "a partition lies between pretend hosts, as in `urnic fault host1 partition=host2`");
    if (is_between_hosts(fault)) other_hosts(fault, *hosts, target.host);
    const bool is_of_one =
        fault.kind == Kind::address ||
        (fault.kind == Kind::qp_error && parse_qp(fault.value) != fabric::all_qps);
    if (is_of_one && devices.size() != 1)
      refuse(EINVAL, "{} needs one device, as HOST/DEVICE", item_of(fault));
    for (const uint8_t device : devices) local.check(fault, device);
  }
  for (const Fault& fault : faults) {
    if (!is_between_hosts(fault)) {
      for (const uint8_t device : devices) local.apply(fault, device);
      continue;
    }
    for (const unsigned other : other_hosts(fault, *hosts, target.host))
      cut_or_heal(*hosts, target.host, other, fault.kind == Kind::partition);
  }
}

}  // namespace urnic::cli
