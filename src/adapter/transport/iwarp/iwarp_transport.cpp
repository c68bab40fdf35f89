#include "adapter/transport/iwarp/iwarp_transport.hpp"

#include "adapter/transport/iwarp/tcp/tcp.hpp"

namespace urnic::iwarp {
namespace {

using State = Connection::State;

// Each holds a descriptor of the program's. One more pushes out the one that has stalled longest.
constexpr size_t max_callers = 256;
constexpr Duration wait_for_backlog = 5ms;

}  // namespace

IwarpTransport::IwarpTransport(const transport::Parts& parts)
    : parts_(parts),
      capture_(trace::Capture::open_if_named(parts.settings.pcap)),
      faults_(parts.plan, faults::seed_for(parts.settings, parts.nic.slot()), parts.nic.counters),
      set_(parts.nic.scheduler, capture_.get(), parts.settings.faults.empty() ? nullptr : &faults_),
      ports_(parts, std::bind_front(&IwarpTransport::on_caller, this)),
      attendance_(parts.nic.scheduler, [this] { attend_to_callers(); }) {
  parts.membership.join([](const udp::SocketConfig&, const std::vector<base::Descriptor>&) {});
}

void IwarpTransport::on_caller(base::Descriptor socket, const cm::Binding& listener) {
  const std::optional<tcp::TcpName> peer = tcp::peer_name(socket);
  if (!peer) return;
  if (callers_.size() >= max_callers) {
    // In a burst, the requests of earlier callers are there but unread.
    set_.serve(true);
    attend_to_callers();
  }
  if (callers_.size() >= max_callers) {
    const auto stalled = std::ranges::find(callers_, State::awaiting_request, &IncomingCall::state);
    if (stalled == callers_.end()) return;
    callers_.erase(stalled);
  }
  const tcp::TcpName own = tcp::own_name(socket);
  Pipe& pipe =
      set_.adopt(std::move(socket), {own.address, peer->address, own.port, peer->port}, false);
  callers_.push_back(
      std::make_unique<IncomingCall>(parts_, pipe, listener, [this] { attendance_.start(0ns); }));
}

void IwarpTransport::attend_to_callers() {
  callers_.remove_if([this](std::unique_ptr<IncomingCall>& caller) {
    if (caller->state() != State::request_received) return caller->state() == State::over;
    const cm::Route route = caller->route();
    const cm::ConnParam request = caller->request();
    const cm::Verdict verdict = reception_->consider(route, request.type);
    if (verdict == cm::Verdict::too_busy) attendance_.start(wait_for_backlog);
    if (verdict == cm::Verdict::wanted) reception_->on_request(std::move(caller), route, request);
    return verdict != cm::Verdict::too_busy;
  });
}

void IwarpTransport::abandon() {
  set_.abandon();
  ports_.abandon();
  capture_.reset();
}

}  // namespace urnic::iwarp
