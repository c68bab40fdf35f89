// Series of messages to a real daemon, which runs on a thread in a private fabric.
#include <sys/eventfd.h>
#include <unistd.h>

#include <thread>

#include "base/error.hpp"
#include "base/local_socket.hpp"
#include "fabric/client.hpp"
#include "fabric/daemon/server.hpp"
#include "fuzz/input.hpp"

namespace urnic::fuzz {
namespace {

class Daemon {
 public:
  Daemon()
      : server_(settings_, base::listen_locally(socket_name()), base::Descriptor(end_)),
        connection_(base::connect_locally(socket_name())),
        thread_([this] { server_.run(); }) {}

  ~Daemon() {
    eventfd_write(end_, 1);
    thread_.join();
  }

  std::string socket_name() const { return fabric::Fabric(settings_).daemon_socket(); }
  bool answers() const { return fabric::call(connection_, {fabric::Command::count}).has_value(); }

 private:
  base::Settings settings_{.fabric = base::format("fuzz {}", getpid())};
  int end_ = eventfd(0, 0);
  daemon::Server server_;
  base::Descriptor connection_;
  std::thread thread_;
};

}  // namespace

void fuzz(Input input) {
  static const Daemon daemon;
  static const base::Descriptor shared_state =
      base::create_shared_memory("board", sizeof(fabric::SharedState));
  static const base::Descriptor too_small = base::create_shared_memory("scrap", 1);

  const base::Descriptor socket = base::connect_locally(daemon.socket_name());
  while (!input.empty()) {
    const uint8_t choice = input.next();
    std::vector<std::byte> message(choice < 240 ? sizeof(fabric::Call) : choice - 239U);
    input.fill(message);
    // Random bytes are hardly ever a list of devices.
    if (message.size() == sizeof(fabric::Call) && choice % 5 != 0) {
      const base::DeviceList devices({.count = 1U + choice % 2});
      copy_bytes(&message[offsetof(fabric::Call, devices)], bytes_of(devices));
      message[offsetof(fabric::Call, device)] &= std::byte{1};
    }
    // With `hold`, the daemon would watch the fuzzer's own process for ever.
    if (message[0] == std::byte{raw(fabric::Command::hold)}) continue;
    const std::array descriptors{choice % 8 < 4 ? shared_state.get() : too_small.get(),
                                 socket.get()};
    fabric::Reply reply;
    base::send_message(socket, message, base::Wait::yes, std::span(descriptors).first(choice % 3));
    const auto received = base::receive_message(socket, writable_bytes_of(reply), base::Wait::yes);
    require(received.has_value(), "the daemon replies, or hangs up");
  }
  require(daemon.answers(), "the daemon goes on serving others");
}

}  // namespace urnic::fuzz
