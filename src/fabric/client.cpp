#include "fabric/client.hpp"

#include "base/error.hpp"
#include "base/local_socket.hpp"
#include "base/lock.hpp"
#include "base/time.hpp"

namespace urnic::fabric {

void throw_daemon_timeout() {
  base::refuse(ETIMEDOUT,
               "the process `urnic daemon` has not answered for {} s; if it was stopped, continue "
               "it or kill it",
               base::socket_timeout.count());
}

std::optional<Answer> call(const base::Descriptor& connection, const Call& call,
                           std::span<const int> descriptors) {
  // A daemon that turns us away gives its reason, and closes the socket without reading the call.
  const bool is_sent = base::send_message(connection, bytes_of(call), base::Wait::yes, descriptors);
  Answer answer;
  std::optional<base::Received> received;
  do {
    const Bytes reply = writable_bytes_of(answer.reply);
    received = base::receive_message(connection, reply, is_sent ? base::Wait::yes : base::Wait::no);
    if (!received && is_sent) throw_daemon_timeout();
    if (received && received->size == 0)
      received = base::receive_message(connection, reply, base::Wait::no);
    if (!received || (received->size != reply.size() && received->size != notice_bytes)) return {};
  } while (received->size == notice_bytes || answer.reply.sequence != call.sequence);
  answer.reply.text.back() = '\0';
  if (answer.reply.error != 0) throw base::Error(answer.reply.error, answer.reply.text.data());
  answer.descriptors = std::move(received->descriptors);
  return answer;
}

core::Conditions read_conditions(const base::Settings& settings) noexcept try {
  const base::Descriptor daemon = base::connect_locally(Fabric(settings).daemon_socket());
  if (!daemon) return {};
  set_option(daemon, SOL_SOCKET, SO_RCVTIMEO, timeval{1, 0});
  const std::optional<Answer> answer = call(daemon, {Command::count});
  return answer ? answer->reply.conditions : core::Conditions{};
} catch (const std::exception&) {
  return {};
}

DaemonConnection connect_to_daemon(const base::Settings& settings, const std::string& program,
                                   Call first, std::span<const int> descriptors) {
  first.device = settings.device;
  first.devices = settings.devices;
  const Fabric fabric(settings);
  const Time deadline = std::chrono::steady_clock::now() + 10s;
  base::Backoff backoff;
  // A daemon may be exiting, or another process may be starting one, at this moment.
  for (int launches_left = 5; launches_left > 0 && std::chrono::steady_clock::now() < deadline;) {
    base::Descriptor connection = base::connect_locally(fabric.daemon_socket());
    if (!connection) {
      // The process that binds the name starts the daemon. All calls queue up until it runs.
      const base::Descriptor listener = base::listen_locally(fabric.daemon_socket());
      if (listener) {
        launch_daemon(settings, program, listener);
        --launches_left;
      }
    } else if (auto answer = call(connection, first, descriptors)) {
      return {std::move(connection), std::move(*answer)};
    }
    backoff.wait();
  }
  base::refuse(EIO, "the daemon, {}, does not start", program);
}

}  // namespace urnic::fabric
