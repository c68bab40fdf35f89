#include "adapter/abi/verbs/xrc_socket.hpp"

#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "adapter/transport/direct/engine/ring.hpp"
#include "base/error.hpp"

namespace urnic::verbs {

static_assert(XrcSocket::max_payload_bytes >=
              std::max(direct::max_payload_bytes, core::limits::mtu_bytes));

void refuse_missing_xrc_domain() {
  base::refuse(EAGAIN, "no process has an XRC domain open for that file, and O_CREAT is not set");
}

bool XrcSocket::has_hung_up() const {
  pollfd socket{descriptor(), POLLRDHUP, 0};
  timespec at_once{};
  return !is_open() || syscall(SYS_ppoll, &socket, 1, &at_once, nullptr, 0) > 0;
}

void XrcSocket::send(const XrcMessage& message, ConstBytes payload,
                     std::span<const int> descriptors) {
  payload = payload.first(std::min(payload.size(), max_payload_bytes));
  copy_bytes(outgoing_.data(), bytes_of(message));
  copy_bytes(&outgoing_[sizeof message], payload);
  const ConstBytes whole = ConstBytes(outgoing_).first(sizeof message + payload.size());
  // valgrind would report the padding as the program's error.
  core::dma::mark_defined(address_of(whole.data()), whole.size());
  if (!base::send_message(watch_.descriptor(), whole, base::Wait::yes, descriptors)) close();
}

std::optional<XrcSocket::Incoming> XrcSocket::receive(base::Wait wait) {
  std::optional<base::Received> received =
      base::receive_message(watch_.descriptor(), incoming_, wait);
  if (!received) return std::nullopt;
  if (received->size < sizeof(XrcMessage)) {
    close();
    return std::nullopt;
  }
  Incoming incoming{{},
                    ConstBytes(incoming_).first(received->size).subspan(sizeof(XrcMessage)),
                    std::move(received->descriptors)};
  std::memcpy(&incoming.message, incoming_.data(), sizeof(XrcMessage));
  return incoming;
}

}  // namespace urnic::verbs
