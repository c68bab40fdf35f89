#include "tools/cluster/holder.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <sys/resource.h>
#include <csignal>
#include <list>

#include "base/error.hpp"
#include "base/listener.hpp"
#include "fabric/client.hpp"
#include "tools/cluster/launch_files.hpp"
#include "tools/cluster/namespaces.hpp"
#include "tools/cluster/network.hpp"

namespace urnic::cluster {
namespace {

base::Descriptor open_namespace(const char* name) {
  const std::string path = base::format("/proc/self/ns/{}", name);
  return base::Descriptor(base::checked(open(path.c_str(), O_RDONLY | O_CLOEXEC), "open " + path));
}

// Linux allows the mount only with the restrictions of the one that it covers.
void mount_anew(const char* type, const char* target) {
  constexpr unsigned long flags = MS_NOSUID | MS_NODEV | MS_NOEXEC;
  if (mount(type, target, type, flags, nullptr) == 0) return;
  checked_in_namespace(mount(type, target, type, flags | MS_RDONLY, nullptr),
                       base::format("mount {}", target));
}

// A sysfs shows the interfaces of the namespace that mounted it.
void mount_own_sysfs() {
  const base::Descriptor groups(open("/sys/fs/cgroup", O_PATH | O_CLOEXEC));
  mount_anew("sysfs", "/sys");
  if (groups) bind_mount(base::format("/proc/self/fd/{}", groups.get()), "/sys/fs/cgroup");
}

base::Descriptor file_of(const Variables& variables) {
  base::Descriptor file(base::checked(memfd_create("variables", MFD_CLOEXEC), "create a file"));
  std::string text;
  for (const auto& [name, value] : variables)
    text.append(name).append(1, '\0').append(value).append(1, '\0');
  if (!base::write_all(file.get(), std::as_bytes(std::span(text))))
    base::throw_errno("write a file");
  return file;
}

// What the holder's process does.
class HostKeeper {
 public:
  HostKeeper(const base::Settings& settings, const Variables& variables, const std::string& urnic)
      : variables_(file_of(variables)) {
    make_mounts_private();
    mount_anew("proc", "/proc");
    checked_in_namespace(unshare(CLONE_NEWNET), "make a network namespace");
    const Switch network(settings.hosts, settings.devices.size());
    const base::Descriptor mounts = open_namespace("mnt");
    for (unsigned host = 1; host <= settings.hosts; ++host) {
      add_host(host, settings, network, urnic);
      base::checked(setns(mounts.get(), 0), "leave a pretend host");
    }
    base::checked(setns(network.network_namespace().get(), 0), "leave a pretend host");
  }

  void listen(base::Descriptor socket) {
    listeners_.emplace_back(poller_, std::move(socket),
                            [this](base::Descriptor client) { add_client(std::move(client)); });
  }

  void add_client(base::Descriptor socket) {
    clients_.remove_if(
        [](const std::optional<base::Watch>& client) { return !client->descriptor(); });
    std::optional<base::Watch>& client = clients_.emplace_back();
    client.emplace(poller_, std::move(socket), [this, &client] { answer(*client); });
  }

  [[noreturn]] void serve() {
    for (;; poller_.dispatch()) {
      pollfd anything{poller_.descriptor(), POLLIN, 0};
      poll(&anything, 1, -1);
    }
  }

 private:
  void add_host(unsigned host, const base::Settings& settings, const Switch& network,
                const std::string& urnic) {
    checked_in_namespace(unshare(CLONE_NEWNET | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWNS),
                         "make a host's namespaces");
    const std::string name = base::host_name(host);
    base::checked(sethostname(name.data(), name.size()), "name a host");
    network.connect(host);
    mount_own_sysfs();
    mount_launch_files(settings.hosts, urnic);
    const base::Settings on_host = base::Settings::from_environment();
    fabric::connect_to_daemon(on_host, urnic, {fabric::Command::hold});
    if (settings.mount_sysfs) mount_device_files(on_host, urnic);
    listen(base::listen_locally(own_cluster_socket()));
    std::vector<base::Descriptor>& spaces = hosts_.emplace_back();
    for (const char* space : namespace_names) spaces.push_back(open_namespace(space));
  }

  void answer(base::Watch& client) const {
    uint8_t host = 0;
    const auto received =
        base::receive_message(client.descriptor(), writable_bytes_of(host), base::Wait::no);
    if (!received) return;
    if (received->size == 0 || host == 0 || host > hosts_.size()) return client.close();
    std::vector descriptors{variables_.get()};
    for (const base::Descriptor& space : hosts_[host - 1]) descriptors.push_back(space.get());
    const HolderReply reply{.hosts = static_cast<uint32_t>(hosts_.size())};
    base::send_message(client.descriptor(), bytes_of(reply), base::Wait::no, descriptors);
  }

  base::Poller poller_;
  base::Descriptor variables_;
  std::vector<std::vector<base::Descriptor>> hosts_;
  std::list<base::Listener> listeners_;
  std::list<std::optional<base::Watch>> clients_;
};

[[noreturn]] void be_holder(const base::Settings& settings, const Variables& variables,
                            const std::string& urnic, base::Descriptor parent,
                            base::Descriptor outside) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // Every orphan of the run becomes its child.
  std::signal(SIGCHLD, SIG_IGN);
  try {
    // The parent's request shows that it was still there to be watched.
    pollfd request{parent.get(), POLLIN, 0};
    if (poll(&request, 1, -1) != 1 || (request.revents & POLLHUP) != 0) _exit(1);
    // Each host takes eight descriptors.
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    HostKeeper keeper(settings, variables, urnic);
    if (outside) keeper.listen(std::move(outside));
    keeper.add_client(std::move(parent));
    keeper.serve();
  } catch (const std::exception& error) {
    HolderReply reply{.error = EIO};
    std::string_view(error.what()).copy(reply.text.data(), reply.text.size() - 1);
    uint8_t host = 0;
    // With the request unread, the socket would be reset before the reply is.
    base::receive_message(parent, writable_bytes_of(host), base::Wait::no);
    base::send_message(parent, bytes_of(reply), base::Wait::yes);
    _exit(1);
  }
}

}  // namespace

Holder::Holder(const base::Settings& settings, Variables variables, const std::string& urnic) {
  if (!settings.interface.empty())
    base::refuse(EINVAL,
                 "--hosts makes its own interfaces, and reaches no others; leave out --interface");
  base::Descriptor outside = base::listen_locally(fabric::cluster_socket(settings));
  if (!outside && !settings.quiet) {
    base::warn(base::format(
        "another run has hosts in the fabric '{}', so these can be reached only from inside\n"
        "  fix: give each run a --fabric",
        settings.fabric));
  }
  for (const auto& [name, value] : host_variables(settings.devices.size())) variables[name] = value;
  for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);

  enter_user_namespace(CLONE_NEWPID);
  std::array<int, 2> ends{};
  base::checked(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()),
                "open a socket");
  base::Descriptor ours(ends[0]);
  base::Descriptor theirs(ends[1]);
  pid_ = base::checked(fork(), "start the pretend hosts");
  if (pid_ == 0) {
    ours.close();
    be_holder(settings, variables, urnic, std::move(theirs), std::move(outside));
  }
  theirs.close();
  cluster_.emplace(std::move(ours));
}

Holder::~Holder() {
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

}  // namespace urnic::cluster
