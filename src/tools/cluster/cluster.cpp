#include "tools/cluster/cluster.hpp"

#include <linux/capability.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "base/error.hpp"
#include "base/memory_map.hpp"
#include "base/parse.hpp"
#include "base/pretend_hosts.hpp"
#include "fabric/fabric.hpp"

namespace urnic::cluster {
namespace {

// The places of a reply's descriptors.
enum Place : uint8_t { variables, user, pid, net };

bool is_own(const base::Descriptor& space, const char* name) {
  const base::Descriptor own = base::open_file(base::format("/proc/self/ns/{}", name).c_str(), 0);
  return base::FileId::of(own.get()) == base::FileId::of(space.get());
}

void move_into(const base::Descriptor& space) {
  base::checked(setns(space.get(), 0), "enter a pretend host");
}

// A program on a host may itself enter another, or change its links. These rights hold only within
// the run's namespaces.
void keep_capabilities_across_exec() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> sets{};
  base::checked(syscall(SYS_capget, &header, sets.data()), "read the capabilities");
  constexpr std::array kept{CAP_SYS_ADMIN, CAP_SYS_CHROOT, CAP_NET_ADMIN};
  for (const int capability : kept) sets[0].inheritable |= 1U << capability;
  base::checked(syscall(SYS_capset, &header, sets.data()), "keep capabilities");
  for (const int capability : kept)
    base::checked(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, capability, 0, 0),
                  "keep a capability");
}

}  // namespace

std::string own_cluster_socket() {
  return base::format("urnic-hosts-{}", fabric::protocol_version);
}

Cluster::Cluster(base::Descriptor connection) : connection_(std::move(connection)) {
  HolderReply reply;
  ask(1, reply);
  size_ = reply.hosts;
}

std::optional<Cluster> Cluster::find(const base::Settings& settings) {
  if (!settings.is_on_pretend_host && !settings.interface.empty()) return std::nullopt;
  base::Descriptor connection = base::connect_locally(
      settings.is_on_pretend_host ? own_cluster_socket() : fabric::cluster_socket(settings));
  return connection ? std::optional(Cluster(std::move(connection))) : std::nullopt;
}

base::Received Cluster::ask(unsigned host, HolderReply& reply) const {
  base::send_message(connection_, bytes_of(static_cast<uint8_t>(host)), base::Wait::yes);
  auto received = base::receive_message(connection_, writable_bytes_of(reply), base::Wait::yes);
  if (!received || received->size != sizeof reply) base::refuse(EIO, "the pretend hosts have gone");
  reply.text.back() = '\0';
  if (reply.error != 0) throw base::Error(reply.error, reply.text.data());
  if (received->descriptors.size() != 1 + namespace_names.size())
    base::refuse(EMFILE, "no descriptor is left for a pretend host");
  return std::move(*received);
}

std::vector<base::Descriptor> Cluster::descriptors_of(unsigned host) const {
  HolderReply reply;
  return ask(host, reply).descriptors;
}

std::vector<std::string> Cluster::names() const {
  std::vector<std::string> names;
  for (unsigned host = 1; host <= size_; ++host) names.push_back(base::host_name(host));
  return names;
}

unsigned Cluster::host_named(std::string_view name) const {
  const std::vector<std::string> known = names();
  const std::vector<std::string_view> views(known.begin(), known.end());
  return 1 + static_cast<unsigned>(base::index_of_name("host", name, views));
}

bool Cluster::join() {
  const std::vector<base::Descriptor> descriptors = descriptors_of(1);
  const bool is_outside = !is_own(descriptors[user], "user");
  std::ifstream file(base::format("/proc/self/fd/{}", descriptors[variables].get()));
  for (std::string name, value; std::getline(file, name, '\0') && std::getline(file, value, '\0');)
    setenv(name.c_str(), value.c_str(), is_outside ? 1 : 0);
  if (!is_outside) return false;
  move_into(descriptors[user]);
  move_into(descriptors[pid]);
  return true;
}

void Cluster::enter_network(unsigned host) const { move_into(descriptors_of(host)[net]); }

void Cluster::enter(unsigned host) const {
  std::error_code ignored;
  const std::filesystem::path folder = std::filesystem::current_path(ignored);
  const std::vector<base::Descriptor> descriptors = descriptors_of(host);
  for (const base::Descriptor& space : std::span(descriptors).subspan(net)) move_into(space);
  // As after ssh, a folder that the host lacks leaves the process somewhere else.
  std::filesystem::current_path(folder, ignored);
  keep_capabilities_across_exec();
}

}  // namespace urnic::cluster
