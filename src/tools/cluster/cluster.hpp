// The way onto the pretend hosts of a run, from inside it or from outside.
//
// One process, the holder, keeps the hosts' namespaces open and hands them to whoever asks.
#pragma once

#include <map>

#include "base/local_socket.hpp"
#include "base/settings.hpp"

namespace urnic::cluster {

using Variables = std::map<std::string, std::string>;

// The holder listens on this name on every host, and on fabric::cluster_socket() outside.
std::string own_cluster_socket();

// A request is a host's number, in one byte. The reply carries a file of the run's variables, and
// then these namespaces of that host.
inline constexpr std::array<const char*, 6> namespace_names{"user", "pid", "net",
                                                            "uts",  "ipc", "mnt"};

struct HolderReply {
  int32_t error = 0;  // An errno value, whose reason is the text.
  uint32_t hosts = 0;
  std::array<char, 1024> text{};
};

class Cluster {
 public:
  // Waits until the hosts are ready, and throws the holder's error if they cannot be made.
  explicit Cluster(base::Descriptor connection);
  // The hosts that this process is on, or else those of the fabric, if there are any.
  static std::optional<Cluster> find(const base::Settings& settings);

  unsigned size() const { return size_; }
  std::vector<std::string> names() const;
  // Refuses an unknown name, with the nearest right one.
  unsigned host_named(std::string_view name) const;

  // Sets the run's variables, and gains the right to enter its hosts. Returns whether this process
  // is from outside the run, in which case only its children can be on a host.
  bool join();
  // These two need join(). The first changes only where sockets lead.
  void enter_network(unsigned host) const;
  void enter(unsigned host) const;

 private:
  base::Received ask(unsigned host, HolderReply& reply) const;
  std::vector<base::Descriptor> descriptors_of(unsigned host) const;

  base::Descriptor connection_;
  unsigned size_;
};

}  // namespace urnic::cluster
