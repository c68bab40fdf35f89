#include "adapter/transport/iwarp/iwarp_transport.hpp"

#include "adapter/transport/iwarp/tcp/tcp.hpp"

namespace urnic::iwarp {
namespace {

using State = Connection::State;

// Each pending connection costs the program a descriptor. One more closes the oldest stalled one.
constexpr size_t max_pending = 256;
constexpr Duration backlog_retry_delay = 5ms;

}  // namespace

IwarpTransport::IwarpTransport(const transport::Parts& parts)
    : parts_(parts),
      capture_(trace::Capture::open_if_named(parts.settings.pcap)),
      faults_(parts.plan, faults::seed_for(parts.settings, parts.nic.slot()), parts.nic.counters),
      sockets_(parts.nic.scheduler, capture_.get()),
      ports_(parts, std::bind_front(&IwarpTransport::on_accept, this)),
      dispatch_timer_(parts.nic.scheduler, [this] { dispatch_requests(); }) {
  parts.membership.join([](const udp::SocketConfig&, const std::vector<base::Descriptor>&) {});
}

void IwarpTransport::on_accept(base::Descriptor socket, const cm::Binding& listener) {
  const std::optional<tcp::TcpName> peer = tcp::peer_name(socket);
  if (!peer) return;
  if (pending_.size() >= max_pending) {
    // In a burst, the MPA requests of earlier connections have arrived but are unread.
    sockets_.serve(true);
    dispatch_requests();
  }
  if (pending_.size() >= max_pending) {
    const auto stalled =
        std::ranges::find(pending_, State::awaiting_request, &PassiveConnection::state);
    if (stalled == pending_.end()) return;
    pending_.erase(stalled);
  }
  const tcp::TcpName own = tcp::own_name(socket);
  Pipe& pipe =
      sockets_.adopt(std::move(socket), {own.address, peer->address, own.port, peer->port}, false);
  pending_.push_back(std::make_unique<PassiveConnection>(parts_, pipe, listener,
                                                         [this] { dispatch_timer_.start(0ns); }));
}

void IwarpTransport::dispatch_requests() {
  pending_.remove_if([this](std::unique_ptr<PassiveConnection>& connection) {
    if (connection->state() != State::request_received) return connection->state() == State::over;
    const cm::Route route = connection->route();
    const cm::ConnParam request = connection->request();
    const cm::Verdict verdict = listeners_->consider(route, request.type);
    if (verdict == cm::Verdict::too_busy) dispatch_timer_.start(backlog_retry_delay);
    if (verdict == cm::Verdict::wanted)
      listeners_->on_request(std::move(connection), route, request);
    return verdict != cm::Verdict::too_busy;
  });
}

void IwarpTransport::abandon() {
  sockets_.abandon();
  ports_.abandon();
  capture_.reset();
}

}  // namespace urnic::iwarp
