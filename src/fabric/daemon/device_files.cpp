#include "fabric/daemon/device_files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>

#include "adapter/core/gid_table.hpp"
#include "adapter/core/transport_rules.hpp"
#include "base/error.hpp"
#include "base/product.hpp"
#include "fabric/fabric.hpp"

namespace urnic::daemon {
namespace {

namespace fs = std::filesystem;

// A pretend host's /dev/shm is its own, and goes with it.
std::array<const char*, 2> parents_for(const base::Settings& settings) {
  if (settings.is_on_pretend_host) return {"/dev/shm", "/tmp"};
  return {"/tmp", "/dev/shm"};
}

fs::path make_private_directory(const base::Settings& settings, uint64_t digest) {
  const std::string name =
      base::format("{}-{:x}", fabric::Fabric(settings).directory_name(), digest);
  for (const char* parent : parents_for(settings)) {
    fs::path path = fs::path(parent) / name;
    if (mkdir(path.c_str(), 0700) == 0) return path;
  }
  base::throw_errno("create a directory in /tmp or /dev/shm");
}

// The link is relative, so that it holds wherever the files are mounted.
void link_to(const fs::path& target, const fs::path& link) {
  fs::create_directories(link.parent_path());
  const fs::path parent = target.parent_path().lexically_relative(link.parent_path());
  fs::create_symlink(parent / target.filename(), link);
}

// As sysfs shows GUIDs and GIDs.
std::string in_groups_of_four(ConstBytes bytes) {
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += 2) {
    text += base::format("{}{:04x}", at == 0 ? "" : ":", load_big<2>(&bytes[at]));
  }
  return text;
}

std::string mask_of_cpus(unsigned count) {
  std::string mask = base::format("{:x}", (uint64_t{2} << (count - 1) % 32) - 1);
  for (unsigned words = (count - 1) / 32; words != 0; --words) mask += ",ffffffff";
  return mask;
}

// The device is equally near to every core, which only a machine with one node can express.
std::string_view numa_node() {
  const bool has_one =
      fs::exists("/sys/devices/system/node/node0") && !fs::exists("/sys/devices/system/node/node1");
  return has_one ? "0" : "-1";
}

std::string verbs_name(const core::Host& host) { return base::format("uverbs{}", host.device()); }

}  // namespace

void DeviceFiles::remove_leftovers(const base::Settings& settings) {
  const std::string prefix = fabric::Fabric(settings).directory_name() + '-';
  std::error_code ignored;
  for (const char* parent : parents_for(settings)) {
    for (fs::directory_iterator entry(parent, ignored); entry != fs::directory_iterator();
         entry.increment(ignored)) {
      struct stat status {};
      if (entry->path().filename().native().starts_with(prefix) &&
          lstat(entry->path().c_str(), &status) == 0 && status.st_uid == geteuid())
        fs::remove_all(entry->path(), ignored);
    }
  }
}

DeviceFiles::Root::~Root() {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

DeviceFiles::DeviceFiles(const base::Settings& settings, uint64_t digest,
                         const core::Conditions& conditions)
    : root_{make_private_directory(settings, digest)},
      descriptor_(base::checked(open(path().c_str(), O_PATH | O_CLOEXEC), "open a directory")) {
  fs::create_directories(path() / "sys/class/infiniband");
  fs::create_directories(path() / "sys/bus/pci/devices");
  fs::create_directories(path() / "dev/infiniband");
  fs::create_symlink("/dev/null", path() / "dev/infiniband/rdma_cm");
  write(path() / "sys/class/infiniband_verbs/abi_version", "6");
  const fs::path bus = path() / base::format("sys/devices/pci{0}/pci_bus/{0}", pci_bus);
  fs::create_directories(bus);
  link_to(bus, path() / "sys/class/pci_bus" / pci_bus);
  for (uint8_t index = 0; index < settings.devices.size(); ++index) {
    Device& device = devices_.emplace_back(
        Device{std::string(settings.devices.name(index)), core::Host(settings.for_device(index))});
    device.host.follow(conditions);
    if (device.host.condition().is_removed == 0) add(device);
  }
}

fs::path DeviceFiles::pci_folder(const Device& device) const {
  return path() /
         base::format("sys/devices/pci{0}/{0}:{1:02x}.0", pci_bus, device.host.device() + 1);
}

fs::path DeviceFiles::port_folder(const Device& device) const {
  return pci_folder(device) / "infiniband" / device.name / "ports/1";
}

std::vector<std::pair<fs::path, fs::path>> DeviceFiles::links_to(const Device& device) const {
  const fs::path pci = pci_folder(device);
  const std::string verbs = verbs_name(device.host);
  return {{path() / "sys/bus/pci/devices" / pci.filename(), pci},
          {path() / "sys/class/infiniband" / device.name, pci / "infiniband" / device.name},
          {path() / "sys/class/infiniband_verbs" / verbs, pci / "infiniband_verbs" / verbs}};
}

// A reader must never find a file half written.
void DeviceFiles::write(const fs::path& file, std::string_view line) const {
  const fs::path draft = path() / "draft";
  std::ofstream(draft) << line << '\n';
  fs::create_directories(file.parent_path());
  fs::rename(draft, file);
}

void DeviceFiles::add(const Device& device) const {
  write_pci_function(device);
  write_node(device);
  // Tables are long and nearly empty, so their unset entries share one file.
  const fs::path gids = port_folder(device) / "gids";
  write(gids / "0", in_groups_of_four(Address{}.gid));
  for (uint32_t index = core::GidTable(device.host).length(); --index != 0;)
    fs::create_hard_link(gids / "0", gids / std::to_string(index));
  write_port(device);
  write_counters(device);
  for (const auto& [link, folder] : links_to(device)) link_to(folder, link);
  // Clients want a character device here, and never use it.
  fs::create_symlink("/dev/null", path() / "dev/infiniband" / verbs_name(device.host));
}

void DeviceFiles::remove(const Device& device) const {
  for (const auto& [link, folder] : links_to(device)) fs::remove(link);
  fs::remove(path() / "dev/infiniband" / verbs_name(device.host));
  fs::remove_all(pci_folder(device));
}

// No driver is bound, and the ids are no vendor's.
void DeviceFiles::write_pci_function(const Device& device) const {
  const fs::path pci = pci_folder(device);
  const auto cpus = static_cast<unsigned>(std::max(sysconf(_SC_NPROCESSORS_CONF), 1L));
  for (const std::string prefix : {"", "subsystem_"}) {
    write(pci / (prefix + "vendor"), "0x7572");
    write(pci / (prefix + "device"), "0x0001");
  }
  for (const std::string prefix : {"current_", "max_"}) {
    write(pci / (prefix + "link_speed"), "16.0 GT/s PCIe");
    write(pci / (prefix + "link_width"), "16");
  }
  write(pci / "class", "0x020000");
  write(pci / "revision", "0x00");
  write(pci / "numa_node", numa_node());
  write(pci / "local_cpulist", base::format("0-{}", cpus - 1));
  write(pci / "local_cpus", mask_of_cpus(cpus));
  write(pci / "uevent", base::format("PCI_CLASS=20000\nPCI_ID=7572:0001\nPCI_SLOT_NAME={}",
                                     pci.filename().native()));
  write(pci / "net" / device.host.interface() / "dev_port", "0");
  link_to(path() / "sys/bus/pci", pci / "subsystem");
}

void DeviceFiles::write_node(const Device& device) const {
  const fs::path pci = pci_folder(device);
  const fs::path node = pci / "infiniband" / device.name;
  std::array<std::byte, 8> guid{};
  store_big<8>(guid.data(), device.host.guid());
  write(node / "node_guid", in_groups_of_four(guid));
  write(node / "sys_image_guid", in_groups_of_four(guid));
  write(node / "node_type", device.host.transport() == Transport::roce ? "1: CA" : "4: RNIC");
  write(node / "node_desc", "urnic");
  write(node / "hca_type", "urnic");
  write(node / "board_id", "urnic");
  write(node / "hw_rev", "0x0");
  write(node / "fw_ver", version);
  write(node / "uevent", "NAME=" + device.name);
  link_to(pci, node / "device");
  link_to(path() / "sys/class/infiniband", node / "subsystem");

  const fs::path verbs = pci / "infiniband_verbs" / verbs_name(device.host);
  write(verbs / "ibdev", device.name);
  write(verbs / "abi_version", "1");
  link_to(pci, verbs / "device");
  link_to(path() / "sys/class/infiniband_verbs", verbs / "subsystem");
}

void DeviceFiles::write_port(const Device& device) const {
  const fs::path port = port_folder(device);
  const bool is_up = device.host.condition().is_up();
  write(port / "state", is_up ? "4: ACTIVE" : "1: DOWN");
  write(port / "phys_state", is_up ? "5: LinkUp" : "3: Disabled");
  write(port / "link_layer", "Ethernet");
  write(port / "rate", "100 Gb/sec (4X EDR)");
  write(port / "cap_mask", base::format("{:#010x}", IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS));
  write(port / "lid", base::format("{:#x}", device.host.lid()));
  write(port / "lid_mask_count", "0");
  write(port / "sm_lid", "0x0");
  write(port / "sm_sl", "0");
  write(port / "pkeys/0", "0xffff");
  write_gids(device);
}

void DeviceFiles::write_gids(const Device& device) const {
  constexpr uint32_t most_ever_set = 16;
  const fs::path port = port_folder(device);
  const core::GidTable table(device.host);
  for (uint32_t index = 0; index < std::min(table.length(), most_ever_set); ++index) {
    const std::string name = std::to_string(index);
    const core::GidEntry* entry = table.find(index);
    write(port / "gids" / name, in_groups_of_four((entry != nullptr ? entry->gid : Address{}).gid));
    if (entry == nullptr) {
      for (const char* folder : {"gid_attrs/types", "gid_attrs/ndevs"})
        fs::remove(port / folder / name);
      continue;
    }
    write(port / "gid_attrs/types" / name,
          entry->type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "IB/RoCE v1");
    write(port / "gid_attrs/ndevs" / name, device.host.interface());
  }
}

// The names are those of Linux and its mlx5 driver.
void DeviceFiles::write_counters(const Device& device) const {
  using enum core::Counter;
  const auto of = [&](core::Counter counter) { return device.totals[raw(counter)]; };
  const std::initializer_list<std::pair<const char*, uint64_t>> files{
      // These two count in units of 4 bytes.
      {"counters/port_xmit_data", (of(wire_octets_sent) + of(direct_bytes)) / 4},
      {"counters/port_rcv_data", (of(wire_octets_received) + of(direct_bytes)) / 4},
      {"counters/port_xmit_packets", of(wire_packets_sent) + of(direct_requests)},
      {"counters/port_rcv_packets", of(wire_packets_received) + of(direct_requests)},
      {"counters/port_rcv_errors", of(drops_malformed) + of(drops_bad_icrc)},
      {"counters/port_xmit_discards", of(drops_unreachable) + of(drops_port_down)},
      {"hw_counters/duplicate_request", of(wire_duplicate_requests)},
      {"hw_counters/out_of_sequence", of(drops_out_of_sequence)},
      {"hw_counters/packet_seq_err", of(wire_naks_received)},
      {"hw_counters/local_ack_timeout_err", of(wire_timeouts)},
      {"hw_counters/rnr_nak_retry_err", of(wire_rnr_waits) + of(direct_rnr_waits)},
      {"hw_counters/out_of_buffer", of(drops_no_receive)},
      {"hw_counters/np_ecn_marked_roce_packets", of(wire_ecn_marks)},
      {"hw_counters/np_cnp_sent", of(wire_cnps_sent)},
      {"hw_counters/rp_cnp_handled", of(wire_cnps_received)},
  };
  for (const auto& [name, value] : files) write(port_folder(device) / name, std::to_string(value));
}

void DeviceFiles::show(const core::Conditions& conditions) noexcept {
  for (Device& device : devices_) {
    const core::Condition before = device.host.condition();
    device.host.follow(conditions);
    const core::Condition& now = device.host.condition();
    try {
      if (now.is_removed != before.is_removed) {
        now.is_removed != 0 ? remove(device) : add(device);
      } else if (now != before && now.is_removed == 0) {
        write_port(device);
      }
    } catch (const std::exception&) {
      // The disk is full, or somebody has removed the directory.
    }
  }
}

void DeviceFiles::show(uint8_t device, const core::Totals& totals) noexcept try {
  Device& shown = devices_[device];
  if (std::exchange(shown.totals, totals) != totals && shown.host.condition().is_removed == 0)
    write_counters(shown);
} catch (const std::exception&) {
  // As above.
}

}  // namespace urnic::daemon
