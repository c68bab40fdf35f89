#include "fabric/daemon/device_files.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <fstream>

#include "adapter/core/transport_rules.hpp"
#include "base/error.hpp"
#include "base/product.hpp"

namespace urnic::daemon {
namespace {

namespace fs = std::filesystem;

constexpr std::array<const char*, 2> parents{"/tmp", "/dev/shm"};

std::string directory_name(const fabric::Fabric& fabric, const core::TransportRules& rules) {
  return base::format("{}-{}", fabric.directory_name(), rules.name);
}

fs::path make_private_directory(const std::string& name) {
  for (const char* parent : parents) {
    fs::path path = fs::path(parent) / name;
    if (mkdir(path.c_str(), 0700) == 0) return path;
  }
  base::throw_errno("create a directory in /tmp or /dev/shm");
}

void write_file(const fs::path& path, std::string_view line) {
  fs::create_directories(path.parent_path());
  std::ofstream(path) << line << '\n';
}

// As sysfs shows GUIDs and GIDs.
std::string in_groups_of_four(ConstBytes bytes) {
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += 2) {
    text += base::format("{}{:04x}", at == 0 ? "" : ":", load_big<2>(&bytes[at]));
  }
  return text;
}

void write_port(const fs::path& port, const core::Host& host, const core::TransportRules& rules) {
  write_file(port / "state", "4: ACTIVE");
  write_file(port / "phys_state", "5: LinkUp");
  write_file(port / "link_layer", "Ethernet");
  write_file(port / "rate", "100 Gb/sec (4X EDR)");
  write_file(port / "lid", base::format("{:#x}", host.lid()));
  write_file(port / "sm_lid", "0x0");
  write_file(port / "pkeys/0", "0xffff");
  const std::vector<Address> gids = host.gids();
  for (size_t index = 0; index < gid_table_length; ++index) {
    const std::string name = std::to_string(index);
    const bool is_set = index < gids.size();
    write_file(port / "gids" / name, in_groups_of_four((is_set ? gids[index] : Address{}).gid));
    if (!is_set) continue;
    write_file(port / "gid_attrs/types" / name,
               rules.gid_type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "IB/RoCE v1");
    write_file(port / "gid_attrs/ndevs" / name, host.interface());
  }
}

}  // namespace

void DeviceFiles::remove_leftovers(const fabric::Fabric& fabric) {
  for (const char* parent : parents) {
    for (const core::TransportRules& rules : core::transport_rules) {
      const fs::path path = fs::path(parent) / directory_name(fabric, rules);
      struct stat status {};
      std::error_code ignored;
      if (lstat(path.c_str(), &status) == 0 && status.st_uid == geteuid())
        fs::remove_all(path, ignored);
    }
  }
}

DeviceFiles::DeviceFiles(const fabric::Fabric& fabric, const core::Host& host, Transport transport)
    : root_(make_private_directory(directory_name(fabric, core::rules_of(transport)))) {
  const core::TransportRules& rules = core::rules_of(transport);
  fs::create_directories(root_ / "dev/infiniband");
  // Clients want character devices here, and never use them.
  fs::create_symlink("/dev/null", root_ / "dev/infiniband/uverbs0");
  fs::create_symlink("/dev/null", root_ / "dev/infiniband/rdma_cm");

  const fs::path device = root_ / "sys/class/infiniband" / device_name;
  std::array<std::byte, 8> guid{};
  store_big<8>(guid.data(), host.guid());
  write_file(device / "node_guid", in_groups_of_four(guid));
  write_file(device / "sys_image_guid", in_groups_of_four(guid));
  write_file(device / "node_type", rules.node_type == IBV_NODE_CA ? "1: CA" : "4: RNIC");
  write_file(device / "node_desc", "urnic");
  write_file(device / "fw_ver", version);
  write_file(device / "device/numa_node", "-1");
  write_file(device / "device/net" / host.interface() / "dev_port", "0");
  write_port(device / "ports/1", host, rules);
  show({});
}

// The names are those of Linux and its mlx5 driver.
void DeviceFiles::show(const core::Totals& totals) const {
  using enum core::Counter;
  const fs::path port = root_ / "sys/class/infiniband" / device_name / "ports/1";
  const auto of = [&](core::Counter counter) { return totals[raw(counter)]; };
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
  // A reader must never find a file half written.
  const fs::path draft = root_ / "draft";
  for (const auto& [name, value] : files) {
    write_file(draft, std::to_string(value));
    fs::create_directories((port / name).parent_path());
    fs::rename(draft, port / name);
  }
}

DeviceFiles::~DeviceFiles() {
  std::error_code ignored;
  fs::remove_all(root_, ignored);
}

}  // namespace urnic::daemon
