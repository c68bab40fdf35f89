#include "adapter/transport/iwarp/tcp_connection.hpp"

#include "adapter/transport/iwarp/tcp/tcp.hpp"
#include "adapter/transport/path_selector.hpp"
#include "base/error.hpp"

namespace urnic::iwarp {
namespace {

using fabric::Command;

constexpr unsigned max_listener_lookups = 10;

}  // namespace

fabric::Reply IwarpCall::ask_daemon(Command command) const noexcept {
  try {
    const auto answer = parts_.membership.call({.command = command, .introduction = introduction_});
    return answer ? answer->reply : fabric::Reply{};
  } catch (const std::exception&) {
    return {};
  }
}

std::optional<core::UdDestination> IwarpCall::local_peer(Qpn qpn) const {
  if (qpn == Qpn{}) return std::nullopt;
  // What is on its way to the QP's earlier life must not reach this one.
  parts_.channels.drain();
  const Address& address = introduction_.route.destination;
  return core::UdDestination{parts_.host.path_to(address, address.family()), qpn};
}

Endpoint& IwarpCall::endpoint_of(core::QueuePair& qp) {
  return static_cast<Endpoint&>(transport::PathSelector::of(qp).wire());
}

OutgoingCall::OutgoingCall(const transport::Parts& parts, tcp::SocketSet& sockets, TcpPorts& ports,
                           const cm::Binding& binding, const cm::Route& route,
                           const cm::ConnParam& request, cm::EventHandler& client)
    : IwarpCall(parts),
      set_(sockets),
      lookup_timer_(parts.nic.scheduler, [this] { find_listener(); }) {
  prepare_request(request, client);
  const bool is_local = parts.host.means_this_adapter(route.destination);
  flow_ = {.source = is_local ? ports.real_address(route.destination) : route.source_gid,
           .destination = route.destination,
           .destination_port = route.destination_port,
           .traffic_class = request.traffic_class};
  socket_ = ports.socket_for_call(binding, flow_.source);
  flow_.source_port = tcp::own_name(socket_).port;
  introduction_ = {flow_.source, flow_.source_port, route, request.qpn};
  introduction_.route.space = cm::iwarp_space;
  is_local ? find_listener() : connect();
}

OutgoingCall::~OutgoingCall() {
  if (is_announced_) ask_daemon(Command::conclude_call);
}

// Without a listener in the fabric, the port may be another iWARP stack's.
void OutgoingCall::find_listener() {
  const uint16_t tcp_port = ask_daemon(Command::announce_call).port;
  is_announced_ = tcp_port != 0;
  if (is_announced_) {
    flow_.destination = flow_.source;
    flow_.destination_port = tcp_port;
    return connect();
  }
  if (++lookups_ < max_listener_lookups)
    return lookup_timer_.start(cm::wait_for_local_listener / max_listener_lookups);
  if (!flow_.destination.is_loopback()) flow_.destination = flow_.source;
  try {
    TcpPorts::is_a_fabrics(flow_.destination_port) ? give_up(ECONNREFUSED) : connect();
  } catch (const base::Error& error) {
    give_up(error.code());
  }
}

void OutgoingCall::connect() {
  if (const int error = tcp::connect_tcp(socket_, flow_)) return give_up(error);
  start_active(set_.adopt(std::move(socket_), flow_, true));
}

std::optional<core::UdDestination> OutgoingCall::find_local_peer(Qpn /*own*/) {
  if (!std::exchange(is_announced_, false)) return std::nullopt;
  return local_peer(ask_daemon(Command::conclude_call).introduction.listener);
}

IncomingCall::IncomingCall(const transport::Parts& parts, Pipe& pipe, const cm::Binding& listener,
                           std::function<void()> on_change)
    : IwarpCall(parts), on_change_(std::move(on_change)) {
  const protocol::Flow& flow = pipe.flow();
  route_ = {.space = listener.space,
            .source_port = flow.destination_port,
            .destination_port = listener.port,
            .source = flow.destination,
            .destination = listener.address.is_wildcard() ? flow.source : listener.address};
  introduction_ = {flow.destination, flow.destination_port};
  start_passive(pipe);
}

void IncomingCall::on_request_or_loss() {
  if (state() == State::request_received && parts_.host.means_this_adapter(route_.source)) {
    const cm::QpExchange known = ask_daemon(Command::answer_call).introduction;
    if (known.caller != Qpn{}) {
      introduction_ = known;
      route_.source = known.route.source;
      route_.source_port = known.route.source_port;
      route_.destination = known.route.destination;
    }
  }
  route_.source_gid = parts_.host.path_to(route_.source, route_.source.family()).destination;
  on_change_();
}

std::optional<core::UdDestination> IncomingCall::find_local_peer(Qpn own) {
  if (introduction_.caller == Qpn{}) return std::nullopt;
  introduction_.listener = own;
  return local_peer(ask_daemon(Command::answer_call).introduction.caller);
}

}  // namespace urnic::iwarp
