// The daemon does for a fabric what the kernel does for hardware. It owns the UDP ports, hands out
// the processes' shared state, and cleans up after those that exit. It is not on the data path.
#pragma once

#include <list>

#include "base/listener.hpp"
#include "base/scheduler.hpp"
#include "fabric/daemon/device.hpp"
#include "fabric/daemon/device_files.hpp"

namespace urnic::daemon {

class Server {
 public:
  Server(base::Settings settings, base::Descriptor listener, base::Descriptor signals);

  // Returns once the fabric has been unused for a while, or on a signal.
  void run();

 private:
  struct Client {
    std::optional<base::Watch> connection;
    Device* device = nullptr;  // Null unless it has joined.
    Slot slot{};
  };

  void add_client(base::Descriptor socket);
  void serve(Client& client);
  // Returns the descriptors to send with the reply.
  std::vector<int> answer(Client& client, const fabric::Call& call,
                          std::vector<base::Descriptor> received, fabric::Reply& reply);
  void answer_cm(const Client& client, const fabric::Call& call, fabric::Reply& reply);
  void remove_client(Client& client);
  void remove_closed_clients();
  bool is_in_use() const;

  void add_devices(const base::DeviceList& devices);
  Device& device_at(uint8_t index);
  static Device& device_of(const Client& client);
  void hold(const Client& client, const base::DeviceList& devices);
  std::vector<int> join(Client& client, const fabric::Call& call,
                        std::vector<base::Descriptor> received, fabric::Reply& reply);
  uint16_t bind(const Client& client, cm::Binding binding);
  DeviceFiles& files_for(const base::DeviceList& devices);
  void show_counters(DeviceFiles& files);

  void change(const fabric::Call& call);
  void inspect(const fabric::Call& call);
  void follow_links();
  void show_conditions();
  void publish_conditions();
  static void notify_if_behind(const Client& client);

  base::Settings settings_;
  Common common_;
  base::Scheduler scheduler_;
  base::Listener listener_;
  base::Watch signals_;
  std::optional<base::Watch> link_events_;
  std::list<Client> clients_;
  std::map<int, base::Watch> held_processes_;  // The pidfds from Command::hold.
  std::deque<Device> devices_;
  std::map<uint64_t, DeviceFiles> files_;  // By the digest of their list of devices.
  base::Timer counter_timer_;              // Runs while files are mounted.
  base::Timer linger_;
  bool done_ = false;
};

}  // namespace urnic::daemon
