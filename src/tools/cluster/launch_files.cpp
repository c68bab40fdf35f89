#include "tools/cluster/launch_files.hpp"

#include <sys/mount.h>

#include <fstream>

#include "base/error.hpp"
#include "tools/cluster/namespaces.hpp"
#include "tools/cluster/network.hpp"

namespace urnic::cluster {
namespace {

namespace fs = std::filesystem;

constexpr const char* folder = "/dev/shm/urnic";
constexpr const char* host_file = "/dev/shm/urnic/hostfile";
// Launchers take an agent of this name to have no options.
constexpr const char* launch_agent = "/dev/shm/urnic/rsh";
constexpr const char* host_table = "/dev/shm/urnic/hosts";

}  // namespace

void mount_launch_files(unsigned hosts, const std::string& urnic) {
  checked_in_namespace(mount("urnic", "/dev/shm", "tmpfs", 0, nullptr), "mount /dev/shm");
  fs::create_directory(folder);
  {
    std::ofstream names(host_file);
    std::ofstream table(host_table);
    for (unsigned host = 1; host <= hosts; ++host) {
      names << base::host_name(host) << '\n';
      table << base::host_address(host, 0).text() << ' ' << base::host_name(host) << '\n';
    }
    table << std::ifstream("/etc/hosts").rdbuf();
  }
  if (fs::exists("/etc/hosts")) bind_mount(host_table, "/etc/hosts");

  std::ofstream(launch_agent) << "#!/bin/sh\nexport " << base::host_file_variable << '='
                              << host_file << "\nhost=$1\nshift\nexec " << base::shell_quoted(urnic)
                              << " on \"$host\" -- /bin/sh -c \"$*\"\n";
  fs::permissions(launch_agent, fs::perms::owner_all);
}

Variables host_variables(unsigned devices) {
  // Ranks go to the hosts in turn. The hosts share the machine's cores, so none is bound to one.
  Variables variables{
      // Open MPI 4.
      {"OMPI_MCA_orte_default_hostfile", host_file},
      {"OMPI_MCA_plm_rsh_agent", launch_agent},
      {"OMPI_MCA_orte_tmpdir_base", "/dev/shm"},
      {"OMPI_MCA_rmaps_base_mapping_policy", "node"},
      {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
      {"OMPI_MCA_hwloc_base_binding_policy", "none"},
      {"OMPI_MCA_mpi_yield_when_idle", "1"},
      // Open MPI 5.
      {"PRTE_MCA_prte_default_hostfile", host_file},
      {"PRTE_MCA_plm_ssh_agent", launch_agent},
      {"PRTE_MCA_prte_tmpdir_base", "/dev/shm"},
      {"PRTE_MCA_rmaps_default_mapping_policy", "node:oversubscribe"},
      {"PRTE_MCA_hwloc_default_binding_policy", "none"},
      // MPICH.
      {"HYDRA_HOST_FILE", host_file},
      {"HYDRA_LAUNCHER", "rsh"},
      {"HYDRA_LAUNCHER_EXEC", launch_agent},
  };
  std::erase_if(variables,
                [](const auto& each) { return std::getenv(each.first.c_str()) != nullptr; });
  std::string& interfaces = variables["URNIC_INTERFACE"];
  for (unsigned device = 0; device < devices; ++device)
    interfaces += (device == 0 ? "" : ",") + interface_name(device);
  variables[base::host_file_variable] = host_file;
  variables["URNIC_LAUNCH_AGENT"] = launch_agent;
  // An `urnic run` on a host finds these done.
  variables["URNIC_HOSTS"] = variables["URNIC_MOUNT_SYSFS"] = "";
  return variables;
}

}  // namespace urnic::cluster
