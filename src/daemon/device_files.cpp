#include "daemon/device_files.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <fstream>

#include "base/error.hpp"
#include "base/product.hpp"

namespace urnic::daemon {
namespace {

namespace fs = std::filesystem;

constexpr std::array<const char*, 2> parents{"/tmp", "/dev/shm"};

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

void write_port(const fs::path& port, const port::Host& host) {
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
    write_file(port / "gid_attrs/types" / name, "RoCE v2");
    write_file(port / "gid_attrs/ndevs" / name, host.interface());
  }
}

}  // namespace

void DeviceFiles::remove_leftovers(const control::Fabric& fabric) {
  for (const char* parent : parents) {
    const fs::path path = fs::path(parent) / fabric.directory_name();
    struct stat status {};
    std::error_code ignored;
    if (lstat(path.c_str(), &status) == 0 && status.st_uid == geteuid())
      fs::remove_all(path, ignored);
  }
}

DeviceFiles::DeviceFiles(const control::Fabric& fabric, const port::Host& host)
    : root_(make_private_directory(fabric.directory_name())) {
  fs::create_directories(root_ / "dev/infiniband");
  // Clients want character devices here, and never use them.
  fs::create_symlink("/dev/null", root_ / "dev/infiniband/uverbs0");
  fs::create_symlink("/dev/null", root_ / "dev/infiniband/rdma_cm");

  const fs::path device = root_ / "sys/class/infiniband" / device_name;
  std::array<std::byte, 8> guid{};
  store_big<8>(guid.data(), host.guid());
  write_file(device / "node_guid", in_groups_of_four(guid));
  write_file(device / "sys_image_guid", in_groups_of_four(guid));
  write_file(device / "node_type", "1: CA");
  write_file(device / "node_desc", "urnic");
  write_file(device / "fw_ver", version);
  write_file(device / "device/numa_node", "-1");
  write_file(device / "device/net" / host.interface() / "dev_port", "0");
  write_port(device / "ports/1", host);
}

DeviceFiles::~DeviceFiles() {
  std::error_code ignored;
  fs::remove_all(root_, ignored);
}

}  // namespace urnic::daemon
