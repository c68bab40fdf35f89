// The messages between the keeper of an XRC domain and a process that has the domain open.
#pragma once

#include "adapter/core/error_report.hpp"
#include "base/local_socket.hpp"
#include "base/path.hpp"
#include "base/poller.hpp"

namespace urnic::verbs {

struct XrcMessage {
  enum class Kind : uint8_t {
    // A process's calls. Each gets a `reply`, whose payload is the reason for any `error`.
    join,
    leave,
    create,
    open,
    close,
    modify,
    query,
    reply,
    // The keeper's requests, which are those of core::Forwarder. Each gets an `answer`.
    deliver,
    read,
    execute,
    refuse,
    answer,
    // The keeper's notices.
    stop,
    event,
  };

  Kind kind{};
  Qpn target{};
  uint32_t sequence = 0;  // A reply repeats its call's.
  int value = 0;          // The flags of `join`, the mask of `modify`, or the type of an `event`.
  int error = 0;
  Slot slot{};
  Position position{};
  bool is_in_message = false;
  core::Failure failure{};
  uint32_t offset = 0;
  uint32_t size = 0;
  uint64_t original = 0;
  Request request{};
  ibv_qp_attr attributes{};
  Path path{};
  core::ErrorReport report{};
};

[[noreturn]] void refuse_missing_xrc_domain();

class XrcSocket {
 public:
  // No packet, and no piece in a ring, is longer.
  static constexpr size_t max_payload_bytes = 16 * 1024;

  struct Incoming {
    XrcMessage message;
    ConstBytes payload;  // It lasts until the next receive().
    std::vector<base::Descriptor> descriptors;
  };

  XrcSocket(base::Poller& poller, base::Descriptor socket, std::function<void()> on_readable)
      : watch_(poller, std::move(socket), std::move(on_readable)) {}

  int descriptor() const { return watch_.descriptor().get(); }
  bool is_open() const { return descriptor() >= 0; }
  bool has_hung_up() const;
  void close() { watch_.close(); }

  // These two close the socket if the other end has gone.
  void send(const XrcMessage& message, ConstBytes payload = {},
            std::span<const int> descriptors = {});
  std::optional<Incoming> receive(base::Wait wait);

 private:
  using Buffer = std::array<std::byte, sizeof(XrcMessage) + max_payload_bytes>;

  base::Watch watch_;
  Buffer outgoing_;
  Buffer incoming_;
};

}  // namespace urnic::verbs
