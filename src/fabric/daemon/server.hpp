// The daemon does for a fabric what the kernel does for hardware. It owns the UDP port, hands out
// the processes' shared state, and cleans up after those that exit. It is never on the data path.
#pragma once

#include <list>

#include "base/listener.hpp"
#include "base/scheduler.hpp"
#include "fabric/daemon/cm_router.hpp"
#include "fabric/daemon/device_files.hpp"
#include "fabric/daemon/network.hpp"
#include "fabric/daemon/survivors.hpp"
#include "fabric/protocol.hpp"
#include "fabric/shared_state.hpp"

namespace urnic::daemon {

class Server final : udp::PacketSink {
 public:
  Server(base::Settings settings, base::Descriptor listener, base::Descriptor signals);

  // Returns once the fabric has been unused for a while, or on a signal.
  void run();

 private:
  // What the daemon knows of a client that has joined.
  struct Member {
    Slot slot;
    Transport transport;
    base::Descriptor shared_state_file;
    fabric::SharedStateView shared_state;
  };

  struct Client {
    std::optional<base::Watch> connection;
    std::optional<Member> member;
  };

  void add_client(base::Descriptor socket);
  void serve(Client& client);
  // Returns the descriptors to send with the reply.
  std::vector<int> answer(Client& client, const fabric::Call& call,
                          std::vector<base::Descriptor> received, fabric::Reply& reply);
  void hold(const Client& client);
  std::vector<int> join(Client& client, const fabric::Call& call,
                        std::vector<base::Descriptor> received, fabric::Reply& reply);
  void locate_files(const fabric::Call& call, fabric::Reply& reply);
  void count(uint64_t run, fabric::Reply& reply) const;
  void remove_client(Client& client);
  static Slot slot_of(const Client& client);
  Client* member_in(Slot slot);
  Network& network();
  // Looks for them at first, and forgets those that have exited.
  const Survivors& survivors();
  void adopt_bindings(Slot slot, const fabric::SharedStateView& shared_state);
  void remove_closed_clients();

  void accept(const protocol::Packet& packet, const Origin& origin, ConstBytes bytes) override;

  base::Settings settings_;
  fabric::Fabric fabric_;
  base::Poller poller_;
  base::Scheduler scheduler_;
  base::Listener listener_;
  base::Watch signals_;
  std::list<Client> clients_;
  std::map<int, base::Watch> held_processes_;  // The pidfds from Command::hold.
  core::Counters counters_;
  std::map<uint64_t, core::Totals> exited_totals_;  // By run.
  CmRouter cm_router_;
  std::optional<Survivors> survivors_;
  cm::QpExchangeTable qp_exchanges_;
  std::optional<Network> network_;
  std::map<Transport, DeviceFiles> files_;
  base::Timer linger_;
  bool done_ = false;
};

}  // namespace urnic::daemon
